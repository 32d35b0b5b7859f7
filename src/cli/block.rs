//! `segue block`.

use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::admin_api::{WithApi, encoded, table};
use crate::clock;
use crate::fleet::policy::Block;

pub type Args = WithApi<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show the blocks that have not expired
    List,
    /// Refuse the queries of a user, a source or a fingerprint, on every instance
    Add(Fields),
    /// Lift a block
    Remove { id: String },
}

#[derive(clap::Args, Serialize)]
#[command(group = clap::ArgGroup::new("whose").required(true).multiple(true))]
pub struct Fields {
    #[arg(long, group = "whose")]
    user: Option<String>,
    #[arg(long, group = "whose")]
    source: Option<String>,
    #[arg(long, group = "whose")]
    fingerprint: Option<String>,
    /// Such as 1h [default: until it is removed]
    #[arg(long = "for", value_name = "TIME")]
    #[serde(rename = "for")]
    length: Option<String>,
    /// What its queries are told
    #[arg(long)]
    message: Option<String>,
    /// Also cancel those that run; fails if any of them is not surely cancelled
    #[arg(long)]
    cancel: bool,
}

pub fn run(Args { action, api }: Args) -> anyhow::Result<()> {
    match action {
        Action::List => {
            let blocks: Vec<Block> = api.get("/api/v1/blocks")?;
            api.print(&blocks, || {
                if blocks.is_empty() { "There are no blocks.".to_owned() } else { describe(&blocks) }
            })
        }
        Action::Add(fields) => {
            let added: Value = api.send(Method::POST, "/api/v1/blocks", &fields)?;
            let block = serde_json::from_value(added.clone())?;
            let cancelled = added["cancelled"].as_u64().map(|count| format!("\nQueries cancelled: {count}"));
            api.print(&added, || describe(&[block]) + &cancelled.unwrap_or_default())?;
            super::query::ensure_all_cancelled(&added)
        }
        Action::Remove { id } => {
            api.send::<()>(Method::DELETE, &format!("/api/v1/blocks/{}", encoded(&id)), &())?;
            api.print(&json!({"removed": id}), || format!("Removed block {id}."))
        }
    }
}

fn describe(blocks: &[Block]) -> String {
    let rows = blocks.iter().map(|block| {
        let until = block.expires.map_or("no end".to_owned(), clock::written);
        [
            block.id.to_string(),
            block.subject(),
            until,
            block.author.clone(),
            block.message.clone().unwrap_or_default(),
        ]
    });
    table(["ID", "BLOCKS", "UNTIL", "BY", "MESSAGE"], rows)
}
