use loopbot::config::ConfigFile;
use serde_json::{Value, json};

use super::desk::Desk;

#[test]
fn every_mistake_in_a_config_is_found_in_one_pass() {
    let desk = Desk::empty();
    desk.write("loopbot.toml", include_str!("mistakes.toml"));
    let said = desk.run("check").exits(1);
    assert!(!said.stdout.contains("xoxb-"), "a token is not repeated");
    insta::assert_snapshot!(said.stdout);
    desk.run("list").exits(1).with("error: loopbot.toml:1: unknown key `datadir`. Did you mean `data_dir`?");
}

#[test]
fn the_example_config_fits_the_shipped_loops() {
    let desk = Desk::empty();
    let shipped = concat!(env!("CARGO_MANIFEST_DIR"), "/../../manifests");
    std::os::unix::fs::symlink(shipped, desk.path("manifests")).unwrap();
    // As an editor on Windows saves it.
    desk.write("loopbot.toml", &format!("\u{feff}{}", include_str!("../../deploy/loopbot.toml").replace('\n', "\r\n")));
    desk.run("check").exits(0).with("ok: hello").with("ok: host-health").with("No mistakes.");
}

#[test]
fn paths_are_relative_to_the_config_wherever_it_is_named() {
    let desk = Desk::new();
    let mut elsewhere = Desk::empty();
    elsewhere.run("list").exits(1).with("there is no loopbot.toml in this folder");
    elsewhere.run("list --config nope.toml").exits(1).with("cannot read the config nope.toml");
    elsewhere.env.push(("LOOPBOT_CONFIG", desk.path("loopbot.toml").display().to_string()));
    elsewhere.run("list").exits(0).with("hello");
    assert!(desk.path("data/loopbot.db").exists() && !elsewhere.path("data").exists());
}

#[test]
fn a_loop_runs_only_under_the_name_of_its_file() {
    let desk = Desk::new();
    desk.write("manifests/copy.yaml", &desk.read("manifests/hello.yaml"));
    desk.run("check").exits(1).with("the loop is named `hello`, but its file is named `copy`");
    desk.run("run copy").exits(1).with("copy cannot run");
    desk.answer("run hello", "approve\n").exits(0);
}

#[test]
fn wrong_usage_exits_with_2_and_a_refusal_with_1() {
    let desk = Desk::new();
    desk.run("aprove k3f9x").exits(2).with("approve");
    desk.run("push-back k3f9x").exits(2).with("push-back GATE NOTES");
    desk.run("run helo").exits(1).with("Did you mean `hello`?");
    desk.run("approve k3f9x").exits(1).with("There is no gate `k3f9x`");
}

#[test]
fn a_user_group_passes_the_check_with_no_token_and_a_wrong_one_does_not() {
    let desk = Desk::new();
    desk.configure("[slack]\napi_url = 'http://127.0.0.1:9/api'\n[roles.sre]\nslack_group = 'S0123'");
    for approvers in ["sre", "S0456"] {
        let gate = json!({ "prompt": "Go?", "approvers": [approvers], "quorum": 3 });
        desk.add_loop("ask", json!([{ "id": "ask", "gate": gate }]));
        desk.run("check").exits(0).with("ok: ask");
    }
    desk.configure("[roles.admin]\nslack_group = '@sre'");
    desk.run("check").exits(1).with("`admin` cannot come from a user group").with("takes an id, not a name");
}

#[test]
fn a_chat_that_calls_the_bot_needs_a_port_an_address_and_its_secret() {
    let desk = Desk::new();
    let good = desk.read("loopbot.toml");
    desk.configure("[slack]\nmode = 'http'\n[telegram]\nwebhook_url = 'http://bot.example/chat/telegram'");
    desk.run("check").exits(1).with("Slack has no port to call the bot on").with("Telegram cannot call this address");

    let over_http = "[slack]\nmode = 'http'\napi_url = 'http://127.0.0.1:9/api'\n[http]\nlisten = '127.0.0.1:0'\n";
    desk.write("loopbot.toml", &(good + over_http));
    let said = desk.run("serve").exits(1);
    assert!(said.stderr.contains("set SLACK_SIGNING_SECRET") && !said.stderr.contains("SLACK_APP_TOKEN"), "{said:?}");
}

#[test]
fn mistakes_in_the_keys_for_several_machines_are_named_and_show_no_password() {
    let mistakes = [
        ("database = 'mysql://bot:hunter2@db/bot'", "`database` on line 1 is not the address of a PostgreSQL database"),
        ("queues.dc2.hosts = ['here']", "there is no Temporal server for this queue"),
        ("queues.dc2.hosts = ['hear']", "Did you mean `here`?"),
        ("queues.loopbot-closed.hosts = ['here']", "cannot be a queue's name"),
        ("queues = { one.hosts = ['here'], two.hosts = ['here'] }", "here already has the queue one"),
        ("temporal.address = 'localhost:7233'", "this is not an address"),
        ("temporal = { address = 'http://a:7233', ca_file = 'ca.pem' }", "`ca_file` is for TLS"),
        ("database = 'postgres:///bot'\ntelegram.webhook_url = 'https://a.example'", "cannot share Telegram's webhook"),
    ];
    for (keys, words) in mistakes {
        let desk = Desk::new();
        desk.write("loopbot.toml", &format!("{keys}\n{}", desk.read("loopbot.toml")));
        let said = desk.run("list").exits(1).with(words);
        assert!(!said.stderr.contains("hunter2"), "{}", said.stderr);
    }
}

#[test]
fn a_mistake_beside_a_pagers_address_does_not_show_its_key() {
    let (one, two) = ("https://pager.example/T1/hunter2", "https://pager.example?key=hunter2");
    let cut_short = "['http://bot:hunter2-and-much-more-than-fits@127.0.0.1:9', 'localhost:9/hunter2']".to_owned();
    let hello = include_str!("../../manifests/hello.yaml");
    for chain in
        [cut_short, format!("['{one}', '{two}']"), format!("[{{ webhook: {one} }}, {{ webhook: {two}, aftr: 5m }}]")]
    {
        let desk = Desk::new();
        desk.write("manifests/hello.yaml", &format!("{hello}\nescalate_to: {chain}\n"));
        for verb in ["check", "run hello"] {
            let said = desk.run(verb).exits(1).with("hello.yaml");
            assert!(!format!("{said:?}").contains("hunter2"), "{said:?}");
        }
    }
    let desk = Desk::new();
    desk.configure(&format!("escalate_to = ['{one}', '{two}']"));
    desk.run("check").exits(1).with("['https://pager.example/**********', 'https://pager.example?***********']");
}

#[test]
fn a_key_in_the_wrong_place_is_not_shown() {
    let pager = "[pagers.main]\nkind = 'webhook'\nurl = 'http://127.0.0.1:9/'";
    let mistakes = [
        ("database = 'postgres://bot:hunter2@db/bot'".to_owned(), "Move it to the top"),
        ("databse = 'host=db password=hunter2'".into(), "unknown key `databse`"),
        ("database = postgres://bot:hunter2@db/bot".into(), "this is not TOML"),
        ("hunter2".into(), "this is not TOML"),
        ("escalate_to = [{ pager = 'localhost:9/hunter2' }]".into(), "there is no pager"),
        ("[pulse]\nurl = 'ping/hunter2'".into(), "`url` is not a web address"),
        (format!("{pager}\nheader = {{ Authorization = 'Bearer hunter2' }}"), "Did you mean `headers`?"),
        (format!("{pager}\nheaders = 'Authorization: hunter2'"), "`headers` cannot be this string"),
        (format!("{pager}\nkey_env = 'e93facc04764012d7bfb0025hunter2'"), "It takes the name of a variable"),
        (format!("{pager}\nkey_env = 'tk_agqdqmvbofdzqvnrhumzhunter2'"), "It takes the name of a variable"),
    ];
    for (lines, words) in mistakes {
        let desk = Desk::new();
        desk.configure(&lines);
        for verb in ["check", "status"] {
            let said = desk.run(verb).exits(1).with(words);
            assert!(!format!("{said:?}").contains("hunter2"), "{said:?}");
        }
    }
}

#[test]
fn an_alias_that_two_people_have_gets_a_warning() {
    let desk = Desk::new();
    desk.configure("[people.bo]\naliases = ['Sam']\n[people.cy]\naliases = ['sam']");
    desk.run("check").exits(0).with("`bo` has the alias `sam` too");
}

#[test]
fn a_database_that_is_not_there_is_named_and_sqlite_does_not_stand_in() {
    let desk = Desk::new();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    desk.write(
        "loopbot.toml",
        &format!("database = 'postgres://bot:hunter2@{closed}/bot'\n{}", desk.read("loopbot.toml")),
    );
    for verb in ["serve", "run hello", "audit", "doctor"] {
        let said = desk.run(verb).exits(1).with("cannot connect to the database").with("Check `database`");
        assert!(!format!("{said:?}").contains("hunter2") && !desk.path("data/loopbot.db").exists());
    }
}

/// A desk whose host `here` has these keys, and whose config ends with `groups`.
fn with_groups(host_keys: &str, groups: &str) -> Desk {
    let desk = Desk::new();
    let config = desk.read("loopbot.toml").replace("local = true\n", &format!("local = true\n{host_keys}\n"));
    desk.write("loopbot.toml", &(config + groups));
    desk
}

fn vars_of(desk: &Desk, host: &str) -> Value {
    let config = ConfigFile::find(Some(&desk.path("loopbot.toml"))).expect("a good config");
    json!(config.settings.hosts[host].vars)
}

#[test]
fn a_host_gets_the_vars_of_its_groups_and_its_own_win_whole() {
    let desk = with_groups(
        "groups = ['web', 'eu', 'no-section', 'web']\nvars = { urls = { blog = 'b' }, services = [] }",
        "[groups.web.vars]\nport = 80\nservices = ['nginx']\nurls = { shop = 's' }\nlimits = { a = 1, b = 2 }\n\
         [groups.eu.vars]\nzone = 'eu'\nlimits = { b = 2, a = 1 }\n\
         [hosts.member]\nlocal = true\ngroups = ['eu']\n[hosts.outsider]\nlocal = true\n",
    );
    let limits = json!({"a": 1, "b": 2});
    let merged = json!({"port": 80, "zone": "eu", "limits": limits, "services": [], "urls": {"blog": "b"}});
    assert_eq!(vars_of(&desk, "here"), merged);
    assert_eq!(vars_of(&desk, "member"), json!({"zone": "eu", "limits": limits}));
    assert_eq!(vars_of(&desk, "outsider"), json!({}));
}

#[test]
fn a_step_reads_a_var_from_its_hosts_group() {
    let desk = with_groups("groups = ['web']", "[groups.web.vars]\nport = 8080\n");
    let step =
        json!({"id": "say", "each_host": true, "env": {"PORT": "{{ host.vars.port }}"}, "run": "echo $PORT >~/port"});
    desk.add_loop("say", json!([step]));
    desk.run("check").exits(0).with("No mistakes.");
    desk.run("run say").exits(0);
    assert_eq!(desk.read("port"), "8080\n");
}

#[test]
fn groups_that_disagree_are_an_error_until_the_host_sets_the_var() {
    let groups = "[groups.web.vars]\nport = 80\n[groups.db.vars]\nport = 5432\n";
    with_groups("groups = ['web', 'db']", groups)
        .run("check")
        .exits(1)
        .with("`here` gets different values for `port` from its groups `web` and `db`")
        .with("loopbot.toml:3")
        .with("Set `port` in the `vars` of `here`, or give it the same value in both groups.");
    let settled = with_groups("groups = ['web', 'db']\nvars.port = 1", groups);
    assert_eq!(vars_of(&settled, "here"), json!({"port": 1}));
}

#[test]
fn a_group_with_no_hosts_is_a_warning() {
    let helps = [
        ("wbe", "Did you mean `web`?"),
        ("here", "`here` is a host. Put these vars in its own `vars`."),
        ("all", "Add `all` to the `groups` of a host, or remove this section."),
    ];
    for (name, help) in helps {
        let desk = with_groups("groups = ['web']", &format!("[groups.{name}.vars]\nport = 80\n"));
        let said = desk.run("check").exits(0).with(&format!("no host belongs to the group `{name}`"));
        said.with(help).with("No errors, 1 warning.");
        assert_eq!(vars_of(&desk, "here"), json!({}));
    }
}

#[test]
fn mistakes_under_a_group_are_errors() {
    let mistakes = [
        ("[groups.web.var]\nport = 80", "unknown key `var`. Did you mean `vars`?"),
        ("[groups.web]\nhosts = ['here']", "unknown key `hosts`. Choose from: vars."),
        ("[groups.web]\nvars = ['port']", "`vars` cannot be this array"),
        ("[groups]\nweb = ['here']", "`web` must be a section"),
    ];
    for (section, words) in mistakes {
        with_groups("groups = ['web']", section).run("list").exits(1).with(words);
    }
}
