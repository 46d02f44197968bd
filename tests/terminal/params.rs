//! What a person types for a param is data: it wins over a host's var or is refused, and chooses nothing that is trusted.

use serde_json::json;

use super::desk::Desk;

/// A loop that posts its `env` on the host `vault`, which has the vars `percent` and `folder`.
fn with_vars(env: &serde_json::Value) -> Desk {
    let desk = Desk::new();
    desk.configure("[hosts.vault]\nlocal = true\nvars = { percent = 95, folder = \"/srv\" }\n");
    let manifest = json!({
        "version": 1, "name": "disk", "objective": "It has been said.", "hosts": ["vault"],
        "params": {"percent": {"type": "integer", "default": 90}, "folder": {"type": "string", "default": "/"}},
        "steps": [{"id": "say", "each_host": true, "env": env, "run": "echo \"$A $B\" >> ~/ledger"}],
    });
    desk.write("manifests/disk.yaml", &manifest.to_string());
    desk
}

#[test]
fn a_typed_value_wins_where_an_expression_chooses_between_a_var_and_its_param() {
    let desk =
        with_vars(&json!({"A": "{{ host.vars.percent | default(params.percent) }}", "B": "{{ trigger.typed }}"}));
    desk.run("run disk").exits(0);
    desk.run("run disk percent=80").exits(0);
    assert_eq!(desk.read("ledger"), "95 []\n80 [\"percent\"]\n");
}

#[test]
fn a_typed_default_is_refused_where_a_var_would_win_over_it() {
    let desk =
        with_vars(&json!({"A": "{{ host.vars.percent | default(params.percent) }}", "B": "{{ params.folder }}"}));
    desk.run("run disk percent=90").exits(1).with("gives way to the var `percent` of vault");
    desk.run("run disk folder=/").exits(0);
    assert_eq!(desk.read("ledger"), "95 /\n");

    desk.configure("[hosts.odd]\nlocal = true\ngroups = [\"fleet\"]\nvars = { disk_percent = 99 }\n");
    desk.run("init --loop host-health").exits(0);
    desk.run("run host-health disk_percent=90").exits(1).with("gives way to the var `disk_percent` of odd");
}

#[test]
fn a_var_that_is_read_alone_is_never_what_someone_typed() {
    let desk = with_vars(&json!({"A": "{{ host.vars.folder }}", "B": "{{ params.folder }}"}));
    desk.run("run disk folder=/etc").exits(0);
    assert_eq!(desk.read("ledger"), "/srv /etc\n");
}

#[test]
fn no_library_loop_takes_a_typed_program_file_or_server() {
    let refused = [
        ("alert-triage", "url=http://127.0.0.1:1"),
        ("backlog-triage", "file=notes.md"),
        ("backup-verify", "backups=/srv/uploads"),
        ("backup-verify", "scratch_dir=/srv/uploads"),
        ("backup-verify", "trust_dumps=true"),
        ("cert-expiry", "certs=/srv/*"),
        ("cert-expiry", "certs=/srv/[a-z]"),
        ("cert-expiry", "certs=localhost:1,-help"),
        ("cert-expiry", "ca_file=/srv/ca.pem"),
        ("commit-digest", "repo=/srv/uploads"),
        ("commit-digest", "branch=--all"),
        ("commit-digest", "branch=:/password"),
        ("fix-tests", "agent=other"),
        ("release-notes", "version=--force"),
        ("release-notes", "repo=/srv/uploads version=v1"),
        ("release-notes", "branch=--all version=v1"),
        ("release-notes", "remote=ext::true version=v1"),
        ("release-notes", "remote=/srv/uploads version=v1"),
    ];
    let desk = Desk::empty();
    for (name, typed) in refused {
        desk.run(&format!("init --loop {name}")).exits(0);
        let param = typed.split('=').next().unwrap();
        desk.run(&format!("run {name} {typed}")).exits(1).with("cannot be typed").with(&format!("`{param}`"));
    }
    assert_eq!(desk.json("runs"), json!([]));
}

#[test]
fn a_typed_value_is_compared_with_a_hosts_var_and_does_not_replace_it() {
    let env =
        json!({"A": "{{ host.vars.percent == params.percent }}", "B": "{{ host.vars.folder }}{{ params.folder }}"});
    let desk = with_vars(&env);
    desk.run("run disk percent=80 folder=/etc").exits(0);
    desk.run("run disk percent=90").exits(0);
    assert_eq!(desk.read("ledger"), "false /srv/etc\nfalse /srv/\n");
}
