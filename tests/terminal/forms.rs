//! A gate's artifacts and form, at a terminal.

use serde_json::json;

use super::desk::Desk;

fn desk(size: serde_json::Value) -> Desk {
    let desk = Desk::new();
    desk.add_loop(
        "order",
        json!([
            {"id": "draft", "run": "echo '# Order of **pears**' > order.md"},
            {"id": "ask", "gate": {"prompt": "Send it?", "artifacts": ["order.md"], "form": {
                "crates": size, "note": {"type": "string", "default": "no rush"},
            }}},
            {"id": "send", "run": "echo \"$ARGS\" > ~/ledger",
             "env": {"ARGS": "{{ steps.ask.output.crates }}, {{ steps.ask.output.note }}"}},
        ]),
    );
    desk
}

#[test]
fn approve_shows_the_artifacts_and_names_every_wrong_field() {
    let desk = desk(json!({"type": "integer"}));
    desk.run("run order").exits(1).with("is waiting");
    let gate = desk.open_gate().unwrap();
    assert_eq!(desk.json("pending")[0]["form"][0]["required"], true);

    let refused = desk.run(&format!("approve {gate} nte=x")).exits(1).with("Order of pears");
    refused.with("`crates` is required").with("Did you mean `note`?");
    desk.run(&format!("approve {gate} crates=4")).exits(0);
    assert_eq!(desk.read("ledger"), "4, no rush\n");
    assert_eq!(desk.json("show order")["decisions"][0]["answers"], json!({"crates": 4, "note": "no rush"}));
}

#[test]
fn a_run_that_is_followed_asks_field_by_field() {
    let desk = desk(json!({"type": "integer"}));
    desk.answer("run order", "approve\nfour\n4\n\n").exits(0).with("not `four`").with("This answer approves the gate.");
    assert_eq!(desk.read("ledger"), "4, no rush\n");
    desk.answer("run order", "approve crates=2 note='by Friday'\n").exits(0);
    assert_eq!(desk.read("ledger"), "2, by Friday\n");
    desk.answer("run order", "approve\n9\n").exits(1).with("is waiting");
}

#[test]
fn defaults_need_no_typing_and_can_be_changed() {
    let desk = desk(json!({"type": "integer", "default": 1}));
    desk.answer("run order", "approve\n").exits(0).with("(approve | change | reject [why])");
    assert_eq!(desk.read("ledger"), "1, no rush\n");
    desk.answer("run order", "change\n\ntoday\n").exits(0);
    assert_eq!(desk.read("ledger"), "1, today\n");
}

#[test]
fn a_terminal_shows_typed_params_and_decides_only_the_gate_that_is_meant() {
    let desk = Desk::new();
    let gate = "steps: [{id: ask, gate: {prompt: Go on}}]\nparams: {flag: {type: string, default: ''}}";
    for name in ["one", "two"] {
        let manifest = format!("version: 1\nname: {name}\nobjective: Done.\nautonomy: draft\n{gate}");
        desk.write(&format!("manifests/{name}.yaml"), &manifest);
    }
    desk.run("run one flag=—dry-run").with("Params typed by ana at a terminal:").with("flag=--dry-run");
    let first = desk.open_gate().unwrap();
    desk.run(&format!("approve {}", &first[..4])).exits(1).with("only the start of an id");
    desk.answer("run two", &format!("reject {first}\n")).with(&format!("and not {first}"));
    assert_eq!(desk.json("pending").as_array().unwrap().len(), 2);
}
