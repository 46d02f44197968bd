//! The service's modules are layers, and no import runs back up.

use std::fs;
use std::path::Path;

use regex::Regex;

#[test]
fn each_module_of_the_service_imports_only_those_below_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../service/src");
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let row = Regex::new(r"(?m)^//! \| `(\w+)` \|").unwrap();
    let layers: Vec<_> = row.captures_iter(&root).map(|row| row[1].to_owned()).collect();
    let height = |name: &str| {
        layers.iter().position(|layer| layer == name).unwrap_or_else(|| panic!("lib.rs does not list {name}"))
    };
    let import = Regex::new(r"crate::([a-z_]+)\b").unwrap();
    let from_root = Regex::new(r"crate::(\{[^}]*\}|[A-Z]\w*)").unwrap();

    let mut imports = 0;
    for file in walkdir::WalkDir::new(&source).into_iter().map(Result::unwrap) {
        let path = file.path().strip_prefix(&source).unwrap();
        if !file.file_type().is_file() || path == Path::new("lib.rs") {
            continue;
        }
        let own = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let text = fs::read_to_string(file.path()).unwrap();
        for found in import.captures_iter(&text) {
            assert!(height(&found[1]) >= height(own), "{} imports {}, which is above it", path.display(), &found[1]);
            imports += 1;
        }
        // Anything else that lib.rs exports could be imported from there, and would pass unseen.
        for found in from_root.captures_iter(&text) {
            let mut names = found[1].trim_matches(['{', '}']).split(", ");
            assert!(
                names.all(|name| ["Error", "Result"].contains(&name)),
                "{} imports {} by way of lib.rs",
                path.display(),
                &found[1]
            );
        }
    }
    assert!(imports > 100, "only {imports} imports were found");
}
