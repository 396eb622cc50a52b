//! The few shapes that the charts need.
//!
//! An image cannot see the colour of its page, so these are mid-tones on no background, which
//! read on white and on black alike.

pub const GREY: &str = "#747d88";
pub const GREEN: &str = "#25955a";
pub const ORANGE: &str = "#d1671f";
pub const BLUE: &str = "#3b82d6";

pub const WIDTH: f64 = 760.0;

pub type Point = (f64, f64);

pub struct Svg(String);

impl Svg {
    pub fn new(height: f64, title: &str, subtitle: &str) -> Self {
        let mut svg = Self(format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="13" fill="{GREY}">"#
        ));
        svg.add(format!("<title>{title}</title>"));
        svg.add(format!(r#"<text x="8" y="22" font-size="16" font-weight="bold">{title}</text>"#));
        svg.text((8.0, 38.0), "start", subtitle);
        svg
    }

    /// `anchor` is `start`, `middle` or `end`. The text is centred on `y`.
    pub fn text(&mut self, (x, y): Point, anchor: &str, text: &str) {
        self.add(format!(r#"<text x="{x:.1}" y="{y:.1}" dy="4.5" text-anchor="{anchor}">{text}</text>"#));
    }

    pub fn line(&mut self, points: &[Point], colour: &str, width: f64) {
        let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        self.add(format!(
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="{width}"/>"#,
            points.join(" ")
        ));
    }

    pub fn grid_line(&mut self, from: Point, to: Point) {
        self.line(&[from, to], GREY, 0.3);
    }

    pub fn finish(self) -> String {
        self.0 + "\n</svg>\n"
    }

    fn add(&mut self, element: String) {
        self.0.push('\n');
        self.0.push_str(&element);
    }
}
