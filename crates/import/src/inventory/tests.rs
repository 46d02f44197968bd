use std::path::Path;

use loopbot_manifest::Problem;

use crate::{HOSTS, Imported, Options, Project, Source, Surroundings, import, import_folder};

const INI: &str = r#"
bastion.example.org:2200
fe80::1

[mail]
mx[01:03:2] ansible_user=ops@corp ansible_port=22 queues="['a', 'b',]" ansible_password=hunter2 # the relays
spare ansible_host=2001:db8::7 ansible_port=2222 ansible_ssh_private_key_file="~/.ssh/spare key"
self ansible_connection=local home="{{ base }}/{{ inventory_hostname }}" now="{{ lookup('pipe', 'date') }}"

[site:children]
mail

[site:vars]
base=/srv
dsn=postgres://app:hunter2@db/app
alias={{ api_token }}
api_token=hunter2
ansible_become=True
ansible_ssh_common_args='-J bastion.example.org -o ConnectTimeout=5'
"#;

const YAML: &str = "
mail:
  hosts:
    mx[a:b]:
      ansible_host: '{{ inventory_hostname }}.example.org'
      sealed: !vault |
        $ANSIBLE_VAULT;1.1;AES256
        hunter2
      greeting: !unsafe hello
      smtp: { user: app, dbPassword: hunter2 }
      tls: yes
      country: 'no'
      password_login: off
      unset:
      odd key: 18446744073709551615
  colour: red
site:
  children: { mail: }
";

fn said(text: &str) -> String {
    let files = [
        ("group_vars/site/main.yml", "---\nansible_user: filed\nvault_key: hunter2\n"),
        ("group_vars/site/sealed.yml", "$ANSIBLE_VAULT;1.1;AES256\nhunter2\n"),
        ("group_vars/unused.yml", ": ["),
        ("host_vars/broken.yml", "a: ["),
    ];
    let neighbour = |path: &str| Ok(files.iter().find(|(name, _)| *name == path).unwrap().1.to_owned());
    let surroundings = Surroundings { files: files.map(|(name, _)| name.into()).into(), ..Surroundings::default() };
    let source = Source { path: Path::new("hosts"), folder: Path::new("/srv"), text, neighbour: &neighbour };
    in_words(import(&source, &Options { surroundings, ..Options::default() }))
}

/// Imports the folder /ops/inventory. The paths of `files` start from /ops, where Ansible is run.
fn said_of_folder(files: &[(&str, &str)]) -> String {
    let folder = Path::new("/ops/inventory");
    let neighbour = |path: &str| {
        Ok(files.iter().find(|(name, _)| Path::new("/ops").join(name) == folder.join(path)).unwrap().1.to_owned())
    };
    let below =
        |folder: &str| Vec::from_iter(files.iter().filter_map(|(name, _)| Some(name.strip_prefix(folder)?.to_owned())));
    let mut own = below("");
    own.retain(|name| !name.starts_with("inventory/") && !name.starts_with("playbooks/"));
    let projects = [("/ops", own), ("/ops/playbooks", below("playbooks/"))];
    let projects = projects.map(|(folder, files)| Project { folder: folder.into(), files }).into();
    let surroundings = Surroundings { files: below("inventory/"), projects, hosts: Vec::new() };
    let source = Source { path: Path::new("inventory"), folder, text: "", neighbour: &neighbour };
    in_words(import_folder(&source, &Options { surroundings, ..Options::default() }))
}

fn in_words(result: Result<Imported, Vec<Problem>>) -> String {
    match result {
        Ok(imported) => {
            let differences = imported.differences.iter().map(|it| format!("{:?} {}\n", it.lines, it.text));
            let warnings = imported.warnings.iter().map(|it| it.render(false) + "\n");
            format!(
                "{}===\n{}",
                imported.files.get(HOSTS).map_or("", |it| it),
                differences.chain(warnings).collect::<String>()
            )
        }
        Err(problems) => problems.iter().map(|it| it.render(false) + "\n").collect(),
    }
}

#[test]
fn an_ini_inventory() {
    insta::assert_snapshot!(said(INI));
}

#[test]
fn a_yaml_inventory() {
    insta::assert_snapshot!(said(YAML));
}

#[test]
fn a_folder_is_one_inventory_with_the_vars_and_the_config_of_its_project() {
    let said = said_of_folder(&[
        (
            "ansible.cfg",
            "[defaults]\nremote_user = ops ; for now\nremote_port: 2200\nprivate_key_file = keys/id\nhash_behaviour = merge\n",
        ),
        ("group_vars/all.yml", "a: all of the project\nb: all of the project"),
        ("group_vars/mail.yml", "c: mail of the project\nd: mail of the project"),
        ("host_vars/mx1.yml", "e: mx1 of the project"),
        ("inventory/1-mail.yml", "mail:\n  hosts:\n    mx1: { d: first file, ansible_ssh_user: post }"),
        ("inventory/2-site.ini", "[site:children]\nmail\n[mail]\nmx1 d='second file'\n[mail:vars]\na=inventory"),
        ("inventory/README.md", "Not an inventory."),
        ("inventory/empty", "# Nothing yet."),
        ("inventory/group_vars/all/main.yml", "a: all beside"),
        ("inventory/group_vars/all/main.yml~", "f: a backup"),
        ("inventory/group_vars/all.yml", "f: hidden by the folder"),
        ("inventory/group_vars/mail", "b: mail beside\nc: mail beside"),
        ("inventory/host_vars/mx1.json", r#"{"e": "mx1 beside"}"#),
        ("inventory/lab/group_vars/all.yml", "f: too deep"),
        ("inventory/lab/hosts", "bench"),
        ("inventory/old.orig", "gone"),
        ("playbooks/group_vars/all.yml", "f: of a playbook"),
    ]);
    insta::assert_snapshot!(said);
}

#[test]
fn a_mistake_in_a_folder_is_shown_in_its_own_file() {
    for (text, words) in [
        ("[b]\nmx2 ansible_port=0", "inventory/second:2:1"),
        ("[b]\nmx2 ansible_port=0 ansible_password=hunter2", "line 2: `ansible_port` cannot be `0`"),
        ("[c:vars]\nx=1", "there is no group `c`"),
        ("b: [", "inventory/second:1"),
        ("#!/bin/sh\necho {}", "an inventory script"),
        ("plugin: nmap", "an inventory plugin"),
        ("$ANSIBLE_VAULT;1.1;AES256\nhunter2", "is encrypted"),
        ("- hosts: all", "not an Ansible inventory"),
        ("steps: [bake]", "not an Ansible inventory"),
    ] {
        let said = said_of_folder(&[("inventory/first", "[a]\nmx1"), ("inventory/second", text)]);
        assert!(said.contains(words) && said.contains("inventory/second") && !said.contains("hunter2"), "{said}");
    }
    assert!(said_of_folder(&[("inventory/README.md", "Soon.")]).contains("has no hosts"));
}

#[test]
fn no_secret_is_written_or_shown() {
    let refused = ["a ansible_password=hunter2 stray", "a ansible_host=\"{{ token }}\" token=hunter2"];
    let in_yaml = "all:\n  hosts:\n    a: { ansible_port: x, ansible_password: hunter2 }";
    for text in [INI, YAML, in_yaml].into_iter().chain(refused) {
        assert!(!said(text).contains("hunter2"), "{}", said(text));
    }
}

#[test]
fn each_mistake_is_named() {
    for (text, words) in [
        ("[a]\nweb[3:1]", "the range `[3:1]`"),
        ("[a]\nweb[01:100]", "the range `[01:100]`"),
        ("[a]\nw[0:99999999999]", "more than 10000 hosts"),
        ("[a]\nw[0:999][0:999]", "more than 10000 hosts"),
        ("[a]\nweb:ssh", "no port after"),
        ("[a]\nweb x='y", "never closed"),
        ("[a]\nweb ; old", "`name=value`"),
        ("[a]\nweb ansible_port=0", "`ansible_port` cannot be `0`"),
        ("[a]\nweb ansible_host=-oProxyCommand", "`ansible_host` cannot be"),
        ("[a]\nweb ansible_host='{{ x | y }}'", "only Ansible can fill in"),
        ("[a]\nweb ansible_host={{a}} a={{a}}", "only Ansible can fill in"),
        ("[a]\nweb ansible_connection=winrm", "`ansible_connection` cannot be `winrm`"),
        ("[webs]\nweb\n[web:vars]\nx=1", "Did you mean `webs`?"),
        ("[a:childs]\nb", "cannot be `:childs`"),
        ("[a:children]\nb\n[b:children]\na", "its own child"),
        ("[a]\n[b]", "has no hosts"),
        ("[a]\nbroken", "`host_vars/broken.yml` cannot be read: line 1"),
        ("a:\n  hosts: [web]", "`hosts` must be a mapping"),
    ] {
        assert!(said(text).contains(words), "{text}: {}", said(text));
    }
}

/// Yields `count` copies of the text, each with a few lines or characters moved, dropped or inserted. The copies are
/// the same on every run.
pub(crate) fn mutations(text: &str, count: usize) -> impl Iterator<Item = String> {
    let pieces = ["{", "}", "[", "]", ":", "'", "\"", "é", "\\", "$(", "{{", "#", "..", "/", " ", "=", "0", "-", "\n"];
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = move |most: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % most.max(1)
    };
    (0..count).map(move |_| {
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        for _ in 0..=below(2) {
            let at = below(lines.len());
            let other = below(lines.len());
            let place = lines[at].floor_char_boundary(below(lines[at].len() + 1));
            match below(5) {
                0 => lines[at].clear(),
                1 => lines.swap(at, other),
                2 => lines[at].truncate(place),
                _ => lines[at].insert_str(place, pieces[below(pieces.len())]),
            }
        }
        lines.join("\n")
    })
}

#[test]
fn mutated_inventories_never_panic() {
    let all = mutations(INI, 1500).chain(mutations(YAML, 1500));
    let accepted = all.filter(|text| said(text).contains("[hosts.")).count();
    assert!(accepted > 600, "only {accepted} got past the reader");
}
