//! An upgrade with dpkg that was interrupted.

use std::collections::BTreeSet;

use loopbot_model::{Finding, Risk, Severity, Sha256, text};

use crate::check::{Check, finding, when_discovering};
use crate::facts::{Status, columns};
use crate::fix::{Condition, Fix, Proposal};
use crate::host::{Host, Result};
use crate::rights::{self, User};
use crate::words;

pub const CHECK: Check = Check {
    name: "packages",
    subject: "whether an upgrade was interrupted",
    unchecked_key: "packages:unchecked",
    kinds: &["packages"],
    probes: |settings| when_discovering(settings, &["unfinished_packages"]),
    inspect,
    plan: Some(plan),
};

const KEY: &str = "packages";
/// Prints the packages that are neither installed nor removed. `dpkg --audit` would need root.
const UNFINISHED: &str = r"dpkg-query -W -f '${db:Status-Abbrev} ${Package}\n' | awk '$1 !~ /^.[inc]$/ {print $2}'";

enum Dpkg<'a> {
    Clean,
    AtWork,
    Interrupted { unconfigured: Vec<&'a str>, half_installed: Vec<&'a str> },
}

fn dpkg<'a>(host: &Host<'a>) -> Result<Dpkg<'a>> {
    let answer = host.read("unfinished_packages", &[])?;
    let packages: Vec<[&str; 3]> = answer.after("package ").filter_map(columns).collect();
    let (broken, rest): (Vec<_>, Vec<_>) =
        packages.iter().partition(|[_, flag, state]| *flag != "ok" || *state == "half-installed");
    let names = |packages: Vec<&[&'a str; 3]>| packages.into_iter().map(|[name, ..]| *name).collect();
    Ok(match () {
        () if packages.is_empty() && !answer.has_line("journal") => Dpkg::Clean,
        () if answer.has_line("locked") => Dpkg::AtWork,
        () => Dpkg::Interrupted { unconfigured: names(rest), half_installed: names(broken) },
    })
}

fn cause(unconfigured: &[&str], half_installed: &[&str]) -> String {
    let left = |names: &[&str], state: &str| match names {
        [] => String::new(),
        _ => format!(
            "dpkg has left {} {state}: {}.",
            words::count(names.len() as u64, "package"),
            words::name(&text::list(names, 8))
        ),
    };
    let effect = "dpkg is not running now, and apt installs no update until its work is finished.";
    words::sentences([
        &left(half_installed, "half installed"),
        &left(unconfigured, "unpacked but not configured"),
        effect,
    ])
}

fn inspect(host: &Host, findings: &mut Vec<Finding>) -> Result<()> {
    findings.extend(match dpkg(host)? {
        Dpkg::Clean => None,
        Dpkg::AtWork => host.still_open(KEY),
        Dpkg::Interrupted { unconfigured, half_installed } => Some(finding(
            KEY,
            Severity::Medium,
            "An upgrade was interrupted".into(),
            cause(&unconfigured, &half_installed),
        )),
    });
    Ok(())
}

fn plan(host: &Host, _: &Finding) -> Result<Proposal> {
    let (unconfigured, half_installed) = match dpkg(host)? {
        Dpkg::Clean => return Ok(Proposal::none(["dpkg has no unfinished work now."])),
        Dpkg::AtWork => return Ok(Proposal::none(["dpkg is running now, so it is left to finish."])),
        Dpkg::Interrupted { unconfigured, half_installed } => (unconfigured, half_installed),
    };
    let cause = cause(&unconfigured, &half_installed);
    if !half_installed.is_empty() {
        return Ok(Proposal::none([
            &cause,
            "A package that is half installed must be installed again, with `apt-get install --reinstall`.",
        ]));
    }
    if let Some(fixed_at) = host.failed_fix(KEY, None)? {
        let when = host.when(fixed_at)?;
        return Ok(Proposal::none([
            cause,
            format!(
                "`dpkg --configure -a` was run from a card {when}, and did not cure this, so it is not offered again."
            ),
        ]));
    }
    let command =
        rights::command(host, &User::Root, &["dpkg", "--force-confdef", "--force-confold", "--configure", "-a"]);
    let dependencies = host.ask("unmet_dependencies", &[])?;
    if let Some(unmet) = dependencies
        .text
        .lines()
        .find(|line| line.contains("Depends: "))
        .filter(|_| dependencies.status != Status::Passed)
    {
        let advice = "So configuring would fail. `apt-get --fix-broken install` may install or remove packages, so a person should run it.";
        return Ok(Proposal::none([&cause, &format!("apt says {}.", words::quoted(unmet.trim())), advice]));
    }
    let command = match command? {
        Ok(command) => command,
        Err(obstacle) => return Ok(Proposal::none([cause, obstacle])),
    };
    let names = unconfigured.iter().copied().collect::<BTreeSet<_>>();
    let hash = Sha256::of(names.into_iter().flat_map(|name| [name, "\n"]).collect::<String>()).to_string();
    Ok(Proposal::one(Fix {
        rule: "finish-upgrade".into(),
        title: "Finish the upgrade".into(),
        why: words::sentences([
            &cause,
            "Finishing it runs those packages' own scripts, which may restart their services. Config files that you have changed are kept.",
        ]),
        risk: Risk::Medium,
        loses: Vec::new(),
        only_if: vec![
            Condition::new(
                "the same packages are still unfinished",
                format!("{UNFINISHED} | LC_ALL=C sort -u | sha256sum | grep -q ^{hash:.12}"),
            ),
            Condition::new("no package manager is running", "! grep -qsxE 'apt|apt-get|dpkg' /proc/[0-9]*/comm"),
        ],
        commands: vec![command],
        passes_if: Condition::new(
            "dpkg has no unfinished work",
            format!("test -z \"$({UNFINISHED}; ls /var/lib/dpkg/updates)\""),
        ),
    }))
}
