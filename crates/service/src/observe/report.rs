//! A run's report, as a file. It is made from the store whenever it is wanted, so no crash can lose it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use loopbot_chat::Upload;
use loopbot_model::{RunId, redacted, text};
use loopbot_runner::RunFolder;
use loopbot_store::Content;

use crate::Result;
use crate::base::Base;
use crate::data_dir::put_whole;
use crate::observe::charts::chart;

const MOST_CHARTS: usize = 4;

/// Makes the file for a row of the outbox. Returns `None` if the row has none.
pub(crate) async fn upload(base: &Base, content: &Content) -> Result<Option<Upload>> {
    Ok(match content {
        Content::Message(_) => None,
        Content::Report(run) => Some(report(base, *run).await?),
        Content::Findings(run) => Some(list_of_findings(base, *run).await?),
        Content::Chart(host, key) => chart(base, host, key.as_deref()).await?.map(|bytes| {
            let caption =
                key.as_ref().map_or(format!("Chart of {host}"), |key| format!("Chart of {} on {host}", redacted(key)));
            Upload { name: "chart.png".into(), caption, bytes }
        }),
    })
}

async fn report(base: &Base, id: RunId) -> Result<Upload> {
    let stored = base.store.read().await?.run(id).await?;
    let run = &stored.run;
    let manifest = &stored.snapshot.manifest;
    let mut charts = Vec::new();
    let fixed = run.gates.iter().filter(|gate| gate.commands_run().next().is_some());
    for id in fixed.filter_map(|gate| Some(&gate.evidence.as_ref()?.id)).collect::<BTreeSet<_>>() {
        if let Some(host) = id.host.as_ref().filter(|_| charts.len() < MOST_CHARTS) {
            charts.extend(
                chart(base, host, Some(&id.key)).await?.map(|png| (format!("{} on {host}", redacted(&id.key)), png)),
            );
        }
    }
    Ok(Upload {
        name: format!("{}-{}.html", run.loop_name, run.number),
        caption: format!("Report of {}: {}", run.name(), run.reason().map_or("running", |reason| reason.in_words())),
        bytes: loopbot_report::html(run, manifest, &charts, base.config().timezone_of(manifest)).into_bytes(),
    })
}

async fn list_of_findings(base: &Base, id: RunId) -> Result<Upload> {
    let run = base.store.read().await?.run(id).await?.run;
    Ok(Upload {
        name: format!("{}-{}-findings.txt", run.loop_name, run.number),
        caption: format!("All {} of {}", text::count(run.findings.len(), "finding"), run.name()),
        bytes: loopbot_report::findings(&run).into_bytes(),
    })
}

pub(crate) async fn write_report(base: &Base, id: RunId) -> Result<PathBuf> {
    let path = RunFolder::new(&base.setup.data_dir, id).path().join("report.html");
    put_whole(&path, report(base, id).await?.bytes).await.map(|()| path)
}
