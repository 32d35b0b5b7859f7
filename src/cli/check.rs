use std::io::Write;
use std::path::PathBuf;

use crate::config::Config;
use crate::fleet::Fleet;
use crate::routing::Rules;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

/// Prints how the file was understood. It calls no backend and no database.
pub fn run(args: &Args) -> anyhow::Result<()> {
    let config = Config::load(Some(&args.config))?;
    let rules =
        config.routing.rules.as_ref().map(|rules| Rules::load(&rules.file, rules.dialect)).transpose()?;
    let mut out = std::io::stdout().lock();
    writeln!(out, "The configuration is valid.")?;
    writeln!(
        out,
        "queries on {}, admin on {}, database {}",
        config.listen, config.admin.listen, config.database
    )?;
    for group in Fleet::new(&config).snapshot().groups.values() {
        let default = if group.name == config.routing.default_group { " (default)" } else { "" };
        write!(out, "group {}{default}: {}", group.name, group.settings.balancer)?;
        if !group.settings.fallback.is_empty() {
            write!(out, ", falls back to {}", group.settings.fallback.join(", "))?;
        }
        if let Some(cost) = &group.settings.cost {
            write!(out, ", sends larger queries to {}", cost.larger)?;
        }
        if let Some(checker) =
            config.routing.plan_checker.as_ref().filter(|it| it.native.eq_ignore_ascii_case(&group.name))
        {
            write!(out, ", sends what {} refuses to {}", checker.checkers, checker.java)?;
        }
        writeln!(out, "{}", if group.settings.match_catalogs { ", matches catalogs" } else { "" })?;
        for member in &group.members {
            writeln!(out, "  {} at {}, weight {}", member.name(), member.backend.url(), member.weight)?;
        }
    }
    if let Some(rules) = rules {
        writeln!(
            out,
            "rules in the order of firing ({}): {}",
            rules.dialect.name(),
            rules.names().collect::<Vec<_>>().join(", ")
        )?;
        rules.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))?;
    }
    Ok(())
}
