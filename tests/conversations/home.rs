//! Slack's Home tab.

use super::team::*;

#[tokio::test]
async fn it_shows_each_person_what_is_theirs_and_a_stranger_only_how_to_be_added() {
    let mut team = Team::new().await;
    team.add_loop(&fix().replace("expires: 4h", "quorum: 2"));
    team.add_loop(&manifest("backup", "  - id: dump\n    run: exit 3"));
    team.add_loop(&hourly("tidy", "true"));
    team.add_loop("name: typo\nstpes: []\n");
    team.serve().await;
    for typed in ["run fix", "run backup", "pause tidy"] {
        team.slack.ask(CY, typed).await;
    }
    let card = team.slack.card().await;
    let alert = team.slack.alert("a step failed").await;
    team.slack.press(BO, &card, "Approve").await;
    team.at_rest().await;

    let anas = team.slack.fake.home(ANA.slack).await;
    let mistake = team.slack.alert("its manifest has a mistake").await;
    assert_eq!(anas.links, [&alert, &mistake, &card].map(|seen| team.slack.link_to(seen)));
    assert!(anas.buttons.is_empty());
    let varies = regex::Regex::new(r"(?m)^(gate|escalation) \w{5}|\d\d:\d\d").unwrap();
    insta::assert_snapshot!("home", varies.replace_all(&anas.text, "$1#"));

    says(&team.slack.fake.home(BO.slack).await.text, &["you have approved"]);
    let cys = team.slack.fake.home(CY.slack).await;
    says(&cys.text, &["Nothing waits for you", "4 loops"]);
    assert!(cys.links.is_empty());
    insta::assert_snapshot!(team.slack.fake.home(ZED.slack).await.text, @r#"I do not know you. Ask an admin to add slack = "U0000000ZED" under your name in [people]."#);
    team.finish().await;
}

#[tokio::test]
async fn with_more_than_it_can_list_it_shows_the_most_pressing_and_counts_the_rest() {
    let mut team = Team::new().await;
    let prompt = "<!channel> 🔥 ".repeat(40);
    let gate =
        |n| format!("  - id: g{n}\n    needs: []\n    gate: {{ prompt: \"{n} {prompt}\", expires: {}h }}\n", 40 - n);
    team.add_loop(&manifest("zz-asks", &(0..25).map(gate).collect::<String>()));
    (0..45).for_each(|n| team.add_loop(&manifest(&format!("idle-{n}"), "  - id: work\n    run: 'true'")));
    team.serve().await;
    team.slack.ask(CY, "run zz-asks").await;
    team.open_gate().await;

    let page = team.slack.fake.home(ANA.slack).await.text;
    says(&page, &["25 gates that you may decide", "and 5 more: see /loop pending", "46 loops\nzz-asks", "and 6 more"]);
    says(page.lines().find(|line| line.starts_with("gate ")).unwrap(), &["#1 · 24 <!channel>"]);
    team.finish().await;
}
