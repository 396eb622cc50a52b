//! Figures laid out for a terminal.

/// Lines up rows of cells: the first column to the left, and the others to the right.
pub fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let cell = |(column, text): (usize, &String)| match column {
        0 => format!("  {text:<0$}", width(0)),
        _ => format!("   {text:>0$}", width(column)),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<String>() + "\n").collect()
}

/// A number with its thousands set apart, such as `5,000`.
pub fn grouped(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

#[test]
fn columns_line_up_by_characters() {
    let rows = [["echo".into(), "9 µs".into()], ["threads".into(), grouped(1_002_030)]];
    assert_eq!(table(&rows), "  echo           9 µs\n  threads   1,002,030\n");
}
