//! A run's report, as a file. It is made from the store whenever it is wanted, so no crash can lose it.

use std::path::{Path, PathBuf};

use loopbot_chat::Upload;
use loopbot_model::{RunId, text};
use loopbot_runner::RunFolder;
use tokio::io::AsyncWriteExt;

use crate::{Result, Service, file_error};

impl Service {
    pub(crate) async fn report(&self, id: RunId) -> Result<Upload> {
        let stored = self.store.read().await?.run(id).await?;
        let (run, manifest) = (&stored.run, &stored.snapshot.manifest);
        Ok(Upload {
            name: format!("{}-{}.html", run.loop_name, run.number),
            caption: format!(
                "Report of {}: {}",
                run.name(),
                run.reason().map_or("running", |reason| reason.in_words())
            ),
            bytes: loopbot_report::html(run, manifest, self.directory().timezone_of(manifest)).into_bytes(),
        })
    }

    pub(crate) async fn list_of_findings(&self, id: RunId) -> Result<Upload> {
        let run = self.store.read().await?.run(id).await?.run;
        Ok(Upload {
            name: format!("{}-{}-findings.txt", run.loop_name, run.number),
            caption: format!("All {} of {}", text::count(run.findings.len(), "finding"), run.name()),
            bytes: loopbot_report::findings(&run).into_bytes(),
        })
    }

    pub async fn write_report(&self, id: RunId) -> Result<PathBuf> {
        let path = RunFolder::new(&self.setup.data_dir, id).path().join("report.html");
        put_whole(&path, self.report(id).await?.bytes).await.map(|()| path)
    }
}

/// No reader sees half of it, though a terminal and the service may both be writing it.
pub(crate) async fn put_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let draft = path.with_extension(uuid::Uuid::new_v4().to_string());
    let written = async {
        tokio::fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path)).await?;
        let mut file = tokio::fs::File::options().write(true).create_new(true).mode(0o600).open(&draft).await?;
        file.write_all(content.as_ref()).await?;
        file.flush().await?;
        tokio::fs::rename(&draft, path).await
    };
    written.await.map_err(file_error(path))
}
