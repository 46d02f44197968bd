//! A run's report, as a file. It is made from the store whenever it is wanted, so no crash can lose it.

use std::path::PathBuf;

use loopbot_chat::Upload;
use loopbot_model::{RunId, text};
use loopbot_runner::RunFolder;

use crate::Result;
use crate::base::Base;
use crate::data_dir::put_whole;

pub(crate) async fn report(base: &Base, id: RunId) -> Result<Upload> {
    let stored = base.store.read().await?.run(id).await?;
    let run = &stored.run;
    let manifest = &stored.snapshot.manifest;
    Ok(Upload {
        name: format!("{}-{}.html", run.loop_name, run.number),
        caption: format!("Report of {}: {}", run.name(), run.reason().map_or("running", |reason| reason.in_words())),
        bytes: loopbot_report::html(run, manifest, base.config().timezone_of(manifest)).into_bytes(),
    })
}

pub(crate) async fn list_of_findings(base: &Base, id: RunId) -> Result<Upload> {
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
