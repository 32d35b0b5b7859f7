use std::io::Write;
use std::os::fd::AsFd;
use std::path::PathBuf;

use crate::compat::import::{Converted, convert};

#[derive(clap::Args)]
pub struct Args {
    /// gateway-ha-config.yml, Trino Gateway's config.yaml or Helm values, or presto-router's router-config.json, config.properties and router-scheduler.properties
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let Converted { text, notes, has_secret } = convert(&args.files)?;
    eprint!("{notes}");
    let output = std::fs::File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    if has_secret && crate::private_file::hide_from_others(&output).unwrap_or(false) {
        eprintln!(
            "# The result holds a password, so only its owner can read it. Segue's user must be able to."
        );
    }
    Ok(write!(std::io::stdout(), "{notes}{text}")?)
}
