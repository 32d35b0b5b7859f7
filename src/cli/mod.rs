//! The command line, with one file for each subcommand.

mod admin_api;
mod backend;
mod block;
mod cache;
mod check;
mod descriptors;
mod group;
mod hash_password;
mod import;
mod instance;
mod query;
mod quota;
mod reload;
mod replay;
mod rollout;
mod route;
mod rules;
mod serve;
mod usage;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// One address in front of a fleet of Presto and Trino clusters.
#[derive(Parser)]
#[command(name = "segue", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Serve(serve::Args),
    /// Check a configuration file without serving
    Check(check::Args),
    /// List and change the backends of a running gateway
    Backend(backend::Args),
    /// Replace a backend step by step, and undo that if the new one is worse
    Rollout(rollout::Args),
    /// Change and pause the groups of a running gateway
    Group(group::Args),
    /// Show, try, push and roll back routing rules
    Rules(rules::Args),
    /// Cap users, sources and tags, or give them priority
    Quota(quota::Args),
    /// Refuse the queries of a user, a source or a fingerprint
    Block(block::Args),
    /// Have every instance read its file again
    Reload(admin_api::AdminApi),
    /// Clear the result cache, or estimate what one would save
    Cache(cache::Args),
    /// Search a running gateway's queries, and cancel them
    Query(Box<query::Args>),
    /// Sum up past queries by user, table, error or another key
    Usage(usage::Args),
    /// List the instances that share a database, and forget a dead one
    Instance(instance::Args),
    /// Explain where a running gateway would send a statement
    Route(route::Args),
    /// Run a recorded workload on a cluster, or on two to compare them
    Replay(Box<replay::Args>),
    /// Print Segue's configuration for another gateway's
    Import(import::Args),
    /// Read a password and print its hash, for admin.users
    HashPassword,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    Manual { folder: std::path::PathBuf },
}

pub fn run() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Check(args) => check::run(&args),
        Command::Backend(args) => backend::run(args),
        Command::Rollout(args) => rollout::run(args),
        Command::Group(args) => group::run(args),
        Command::Rules(args) => rules::run(args),
        Command::Quota(args) => quota::run(args),
        Command::Block(args) => block::run(args),
        Command::Reload(api) => reload::run(&api),
        Command::Cache(args) => cache::run(args),
        Command::Instance(args) => instance::run(args),
        Command::Query(args) => query::run(*args),
        Command::Usage(args) => usage::run(args),
        Command::Route(args) => route::run(args),
        Command::Replay(args) => replay::run(*args),
        Command::Import(args) => import::run(&args),
        Command::Manual { folder } => clap_mangen::generate_to(Cli::command(), folder).map_err(Into::into),
        Command::HashPassword => hash_password::run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "segue", &mut script);
            std::io::stdout().write_all(&script).map_err(Into::into)
        }
    };
    let is_closed_pipe = |error: &anyhow::Error| {
        error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // Its reader, such as `head`, has had enough. This is the status that SIGPIPE would give.
        Err(error) if is_closed_pipe(&error) => ExitCode::from(141),
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
