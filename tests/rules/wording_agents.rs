//! What the bot says about agents and autonomy, and what it says to a model.

use insta::assert_snapshot;
use loopbot_chat::cards::{self, Costs};
use loopbot_engine::LoopEvent;
use loopbot_model::*;

use super::autonomy::trim;
use super::props::*;
use super::stage::Stage;
use super::wording::Page;
use super::worktrees::{PATCH, edited};

#[test]
fn agents() {
    let mut page = Page::default();
    let mut s = Stage::new(&agent_health("fallback: spare"));
    s.report("inspect", &[disk()], &[]).exit("plan@web1:default", denied());
    s.tool_calls("plan@web1:spare", "list_folder host=web1 path=/var/log", None);
    s.tool_calls("plan@web1:spare", "read_file host=web1 path=/etc/shadow", Some("it is outside the allowed paths"));
    s.calls("plan@web1:spare", 12_400);
    page.add("a fallback's card", s.finish("plan@web1:spare", planned(truncate())).card());
    s.approve("ana").pass_commands().report("reinspect", &[], &[]);
    page.add("status", cards::status(s.view()));
    page.add("show", cards::show(s.view(), s.reader()));
    page.add("digest", cards::digest(&s.overview(), s.reader()));

    s.start("name: think\nbudget: { tokens: 2000 }\nsteps: [{ id: ask, agent: { prompt: Think. }, post: true }]");
    s.reports("ask:default", AgentReport::Meter { used: Usage::counted(1500, 100, None).billed(0.02), next: None });
    page.add("a posted answer", s.finish("ask:default", printed("All is well.")).last_post());
    let costs = s.overview().costs;
    page.add(
        "cost",
        cards::cost(
            &Costs { today: costs[1..].to_vec(), month: costs, daily_cap: Some(Cap::DAILY_FOR_THE_BOT) },
            s.reader(),
        ),
    );
    s.start("name: think\nbudget: { tokens: 500 }\nsteps: [{ id: ask, agent: { prompt: Think. } }]")
        .calls("ask:default", 1);
    page.add("out of tokens", s.last_post());
    page.add(
        "a diff",
        s.start(PATCH).pass("setup").finish("edit:default", edited("abc1234ff", &["src/a.c"])).pass("edit").card(),
    );
    assert_snapshot!(page.0);
}

#[test]
fn autonomy() {
    let mut page = Page::default();
    let mut s = Stage::empty();
    s.config.evidence = Some(2);
    let (to, evidence) = s.proves_itself(2).try_promote("cy").unwrap();
    page.add(
        "promote",
        cards::promoted(&s.run().loop_name, to, (&evidence, s.config.version_of(s.manifest())), s.reader()),
    );
    page.add("the news of it", s.last_post());
    page.add("announced", s.plans(trim()).card());
    page.add("delivered", s.delivered().card());
    page.add("applied", s.wait("6m").pass_commands().report("reinspect", &[], &[]).card());
    page.add("not on the list", s.plans(truncate()).card());
    s.note(LoopEvent::Demote { by: person("bo") });
    page.add("demoted", s.last_post());
    assert_snapshot!(page.0);
}

#[test]
fn prompts() {
    let mut s = Stage::new(&agent_health("review: { rules: [Nothing is deleted.], use: judge }"));
    s.report("inspect", &[disk()], &[]).finish("plan@web1:default", planned(trim()));
    let said = |work: &AgentWork| format!("{}\n\n--- and then\n\n{}\n", work.instructions, work.prompt);
    let review = said(s.asked("plan@web1:judge"));
    s.finish("plan@web1:judge", verdict(true, "")).push_back("ana", "keep seven days");
    s.finish("plan@web1:default", Ran { problem: Some("it is not JSON".into()), ..printed("Sure!") });
    assert_snapshot!(format!("=== the planner\n{}\n=== the reviewer\n{review}", said(s.asked("plan@web1:default"))));
}
