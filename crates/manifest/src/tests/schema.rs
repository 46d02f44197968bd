//! The JSON Schema for editors, and the reference, stay true to the keys.

use serde_json::Value;

use super::*;
use crate::{json_schema, keys};

fn complaints(yaml: &str) -> Vec<String> {
    let manifest: Value = serde_saphyr::from_str(yaml).unwrap();
    jsonschema::validator_for(&json_schema()).unwrap().iter_errors(&manifest).map(|error| error.to_string()).collect()
}

#[test]
fn the_shipped_schema_is_up_to_date() {
    let path = in_repository("manifests/loop.schema.json");
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&path, format!("{:#}\n", json_schema())).unwrap();
    }
    let shipped = fs::read_to_string(path).ok().and_then(|text| serde_json::from_str::<Value>(&text).ok());
    assert!(
        shipped == Some(json_schema()),
        "manifests/loop.schema.json is out of date; run `UPDATE_SCHEMA=1 cargo test -p loopbot-manifest schema`"
    );
}

#[test]
fn the_schema_takes_good_manifests_and_refuses_typos() {
    let shipped = fs::read_to_string(in_repository("manifests/host-health/loop.yaml")).unwrap();
    assert_eq!(complaints(&shipped), [""; 0]);
    assert_eq!(complaints(accepted::EVERY_KEY), [""; 0]);
    assert_eq!(complaints(agents::EVERY_KEY), [""; 0]);
    assert_eq!(complaints(&accepted::EVERY_KEY.replace("expires", "expirse")).len(), 1);
}

#[test]
fn the_docs_name_every_key() {
    let docs = fs::read_to_string(in_repository("docs/reference/manifests.md")).unwrap();
    for shape in keys::SHAPES {
        for key in shape.keys.iter().map(|key| &key.name) {
            assert!(docs.contains(&format!("`{key}`")), "docs/reference/manifests.md does not mention `{key}`");
        }
    }
}
