//! The HTML report.

use loopbot_model::*;

use super::props::*;
use super::stage::Stage;

fn html(s: &Stage) -> String {
    loopbot_report::html(s.run(), s.manifest(), &[], s.config.timezone)
}

/// What a reader sees: a line for each heading, paragraph and box.
fn words(s: &Stage) -> String {
    let page = html(s);
    let (_, body) = page.split_once("<body>").expect("a body");
    let text_after = |(tag, text): (&str, &str)| {
        let ends_line = ["/p", "/div", "/h"].iter().any(|end| tag.starts_with(end));
        format!("{}{text}", if ends_line { '\n' } else { ' ' })
    };
    let text: String = body.split('<').filter_map(|piece| piece.split_once('>')).map(text_after).collect();
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

/// web1's disk has been dealt with, and the second inspection is running.
fn applied() -> Stage {
    let mut s = Stage::finding(&[disk()], &[]);
    s.finish("plan@web1", planned(truncate())).wait("2m").approve("bo").pass_commands().wait("5s");
    s
}

#[test]
fn it_tells_each_round_and_counts_what_came_of_them() {
    let mut s = Stage::finding(&[disk()], &[nginx()]);
    s.propose("web1", "rm /var/log/app.log").wait("1m").push_back("bo", "app has it open");
    s.finish("plan@web1", planned(truncate())).wait("1m").approve("ana").pass_commands().wait("5s");
    s.report("reinspect", &[], &[nginx()]).propose("web2", "systemctl start nginx").wait("1m").approve("bo");
    s.fail("web2$ systemctl start nginx", "Unit not found.").wait("5s").report("reinspect", &[], &[nginx()]);
    insta::assert_snapshot!(words(&s));
}

#[test]
fn text_from_hosts_and_people_is_escaped_wherever_it_appears() {
    let evil = |place: &str| format!("<script>{place}</script>\"><img src=x>");
    let sick = [Finding { title: evil("title"), detail: Some(evil("detail")), ..disk() }];
    let why = Some(evil("why"));
    let rule = Some(evil("rule"));
    let bad = Plan { title: evil("plan"), why, rule, ..plan("web1", &[&evil("command")]) };
    let mut s = Stage::finding(&sick, &[nginx()]);
    s.finish("plan@web1", planned(bad.clone())).push_back("bo", &evil("note"));
    s.finish("plan@web1", planned(bad)).approve("bo").fail(&format!("web1$ {}", evil("command")), &evil("output"));
    let page = html(s.report("reinspect", &sick, &[nginx()]).finish("plan@web2", no_plan(&evil("excuse"))));
    assert!(!page.contains("<script") && !page.contains("<img"), "{page}");
    for place in ["title", "detail", "plan", "why", "rule", "command", "note", "output", "excuse"] {
        assert_says(&page, &format!("&lt;script&gt;{place}&lt;"));
    }
}

#[test]
fn it_fetches_nothing_and_fits_a_phone() {
    let page = html(applied().report("reinspect", &[], &[]));
    for outside in ["<script", "<link", "src=", "href=", "url(", "@import", "://"] {
        assert!(!page.contains(outside), "{outside}");
    }
    assert_says(&page, "default-src 'none'");
    assert_says(&page, "width=device-width");
}

#[test]
fn a_host_is_healthy_only_on_the_word_of_its_latest_inspection() {
    assert_says(words(applied().report("reinspect", &[], &[])), "web1 healthy");
    assert_says(words(applied().stop("ana")), "web1 not checked since its plan");
    for (ran, state) in [
        (Ran::silent(refused()), "web2 could not check"),
        (Ran::silent(Exit::Code(1)), "web2 not checked"),
        (found_so_far(&[]), "web2 not checked"),
    ] {
        assert_says(words(applied().finish("reinspect@web1", found(&[])).finish("reinspect@web2", ran)), state);
    }
}

#[test]
fn a_loop_that_inspects_nothing_calls_no_host_healthy() {
    let seen = words(Stage::offering(FIX, full_plan()).approve("bo").pass_commands());
    assert!(seen.contains("web2 not checked") && !seen.contains("healthy"), "{seen}");
}
