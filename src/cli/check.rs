use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use crate::config::Config;
use crate::fleet::{Fleet, SavedCopy, StoredGroup};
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
    let mut warnings = check_groups(&config, rules.as_ref())?;
    let routing = &config.routing;
    if rules.is_some() || routing.external.is_some() || !routing.selectors.is_empty() {
        warnings.push("the routing header is ignored for every client, as there are selectors, rules or an external router".to_owned());
    }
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
        warnings.extend(rules.warnings);
    }
    Ok(warnings.iter().try_for_each(|warning| writeln!(out, "warning: {warning}"))?)
}

/// Returns a warning for each group that is named and not known, since it may exist only in the database. One that
/// is nearly the name of a known group is an error.
fn check_groups(config: &Config, rules: Option<&Rules>) -> anyhow::Result<Vec<String>> {
    let stored = SavedCopy::new(&config.state_dir, &config.database).load().unwrap_or_default();
    let known = (config.routing.groups.keys().chain([&config.routing.default_group]))
        .chain(config.backends.iter().map(|backend| &backend.group))
        .chain(stored.settings.all::<StoredGroup>().map(|(item, _)| &item.name))
        .chain(stored.backends.iter().filter_map(|backend| backend.group.as_ref()));
    let known: BTreeSet<_> = known.map(|name| name.to_lowercase()).collect();
    let of_rules =
        rules.iter().flat_map(|rules| rules.groups()).map(|(group, rule)| (format!("rule '{rule}'"), group));
    let (mut warnings, mut errors) = (Vec::new(), Vec::new());
    for (place, group) in config.routing.named_groups().into_iter().chain(of_rules) {
        let name = group.to_lowercase();
        if name.is_empty() || known.contains(&name) {
            continue;
        }
        let problem = format!("{place} names the group '{group}', which has no backend here");
        match known.iter().find(|other| crate::config::Name::is_slip_for(&name, other)) {
            Some(near) => {
                errors.push(format!("{problem}. If that is not a slip for '{near}', list it under groups"))
            }
            None => warnings.push(format!("{problem}; it must be in the database")),
        }
    }
    anyhow::ensure!(errors.is_empty(), errors.join("\n"));
    Ok(warnings)
}
