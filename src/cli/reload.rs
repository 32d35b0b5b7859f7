//! `segue reload`.

use reqwest::Method;

use super::admin_api::{AdminApi, table};
use crate::admin::Reloaded;

pub fn run(api: &AdminApi) -> anyhow::Result<()> {
    let results: Vec<Reloaded> = api.send(Method::POST, "/api/v1/reload", &())?;
    let row = |it: &Reloaded| {
        [it.name.clone(), if it.files_differ { "differ" } else { "same" }.to_owned(), it.message.clone()]
    };
    api.print(&results, || table(["INSTANCE", "FILES", "RESULT"], results.iter().map(row)))?;
    let failed = results.iter().filter(|it| !it.is_applied).count();
    anyhow::ensure!(failed == 0, "{failed} of {} instances did not reload", results.len());
    Ok(())
}
