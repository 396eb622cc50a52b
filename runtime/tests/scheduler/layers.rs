//! The source imports in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// From the bottom. Each may import those before it.
const LAYERS: &str = "sys time identity futex_table record policy executor inspect wait capture launch task \
    future blocking allocator channel sync io signal fs process net tracing runtime diagnostics";
/// Code that only tests build.
const TESTS: [&str; 5] = ["models", "loom", "simulation", "contention", "counting_facade"];

/// By path from `src`, without `.rs`, comments or unit tests.
fn sources() -> BTreeMap<String, String> {
    fn read(folder: &Path, prefix: &str, sources: &mut BTreeMap<String, String>) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            if TESTS.contains(&name) {
                continue;
            } else if path.is_dir() {
                read(&path, &format!("{prefix}{name}/"), sources);
                continue;
            }
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|&line| line != "mod tests {");
            let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//")));
            sources.insert(format!("{prefix}{name}"), code.join("\n"));
        }
    }
    let mut sources = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "", &mut sources);
    sources
}

/// The first names of the paths that begin with `root`, such as `a` and `c` in `crate::{a::b, c}`.
fn named_after<'a>(root: &str, code: &'a str) -> BTreeSet<&'a str> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let paths = code.split(root).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => Vec::from_iter(list.split(';').next().unwrap().split(',')),
        None => vec![rest],
    });
    paths.filter_map(|path| path.trim_start().split(|c| !is_name(c)).next()).collect()
}

#[test]
fn each_layer_imports_only_those_below_it() {
    let (sources, layers) = (sources(), Vec::from_iter(LAYERS.split_whitespace()));
    let rank = |name: &str| layers.iter().position(|&layer| layer == name);
    let exports =
        Vec::from_iter(sources["lib"].split("pub use ").skip(1).map(|line| line.split(';').next().unwrap()));
    let exporter = |name: &str| {
        let line =
            exports.iter().find(|line| line.split([':', '{', '}', ',', ' ']).any(|word| word == name))?;
        rank(line.split("::").next()?)
    };
    for (path, code) in sources.iter().filter(|(path, _)| *path != "lib") {
        let own = rank(path.split('/').next().unwrap()).unwrap_or_else(|| panic!("{path} is in no layer"));
        for name in named_after("crate::", code) {
            assert!(rank(name).or_else(|| exporter(name)) <= Some(own), "{path} imports {name}");
        }
    }
}

#[test]
fn the_parts_of_the_lower_layers_have_no_import_cycle() {
    let sources = sources();
    for folder in ["time", "record", "policy", "executor/base", "executor/multiplexed", "inspect", "launch"] {
        let part = |path: &str| path.strip_prefix(folder)?.strip_prefix('/').map(str::to_owned);
        let mut parts: BTreeMap<_, _> = sources
            .iter()
            .filter_map(|(path, code)| Some((part(path)?, named_after("super::", code))))
            .collect();
        assert!(parts.len() > 2, "{folder} has moved");
        while let Some(leaf) =
            parts.iter().find(|(_, uses)| !uses.iter().any(|&name| parts.contains_key(name)))
        {
            let name = leaf.0.clone();
            parts.remove(&name);
        }
        assert!(parts.is_empty(), "a cycle in {folder}: {parts:?}");
    }
}

#[test]
fn neither_executor_nor_their_base_imports_an_executor() {
    for (path, code) in
        sources().iter().filter(|(path, _)| path.starts_with("executor/") && *path != "executor/mod")
    {
        assert!(!code.contains("multiplexed::") && !code.contains("dedicated::"), "{path}");
    }
}

#[test]
fn only_the_time_layer_reads_the_clock_and_the_policy_is_pure() {
    for (path, code) in sources() {
        let reads_clock = code.contains("Instant::now") || code.contains(".elapsed()");
        assert_eq!(reads_clock, path == "time/clock", "{path}");
        assert!(
            !path.starts_with("policy/") || !code.contains("unsafe") && !code.contains("crate::"),
            "{path}"
        );
    }
}
