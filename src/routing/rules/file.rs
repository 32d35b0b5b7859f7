//! Reads a rule file in one dialect, or finds that it does not matter which.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

use super::{Body, Rule, Rules};
use crate::config::{Dialect, Problem, Problems, read_text, yaml};
use crate::routing::mvel::{Script, Vocabulary};

const KEYS: [&str; 7] =
    ["name", "description", "priority", "condition", "actions", "compositeRuleType", "composingRules"];
const MAX_RULES: usize = 10_000;
const NAME_ONE: &str = "set routing.rules.dialect to lyft (also for Trino Gateway up to 13) or trino_gateway";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a rule, with --- between one and the next")]
struct Written {
    name: Option<String>,
    priority: Option<Spanned<String>>,
    condition: Option<Spanned<String>>,
    actions: Option<Vec<Spanned<String>>>,
    composite_rule_type: Option<String>,
    composing_rules: Option<Vec<Spanned<Written>>>,
}

type Loaded<T> = Result<T, Problem>;

impl Rules {
    pub fn load(path: &Path, dialect: Option<Dialect>) -> Result<Self, Problems> {
        Self::parse(&read_text(path)?, path, dialect)
    }

    pub fn parse(text: &str, path: &Path, dialect: Option<Dialect>) -> Result<Self, Problems> {
        let written: Vec<Spanned<Written>> = yaml::parse_items(text, path)?;
        let keys: Vec<BTreeMap<String, IgnoredAny>> = yaml::parse_items(text, path)?;
        if written.len() > MAX_RULES {
            let message = "has more than the limit of 10,000 rules".to_owned();
            return Err(Problems::one(path, Problem { line: None, key: String::new(), message }));
        }
        let unknown = written.iter().zip(&keys).find_map(|(rule, keys)| {
            let key = keys.keys().find(|key| !KEYS.contains(&key.as_str()))?;
            Some(problem(rule, rule.referenced.line(), format!("`{key}` is not a key of a rule")))
        });
        let read = |dialect| {
            let mut reader = Reader { dialect, warnings: Vec::new() };
            Ok(Self {
                dialect,
                rules: reader.in_order(&written)?,
                warnings: reader.warnings,
                text: text.to_owned(),
                digest: crate::digest::short_digest(text.replace('\r', "").as_bytes()),
            })
        };
        let rules = match (dialect, unknown) {
            // An editor may have emptied it in order to write it again.
            _ if text.trim().is_empty() => Err(Problem {
                line: None,
                key: String::new(),
                message: "is empty; for no rules, leave a comment in it".into(),
            }),
            (Some(Dialect::Lyft), unknown) => read(Dialect::Lyft).map(|mut rules| {
                rules.warnings.extend(
                    unknown.map(|unknown| format!("{}: {}, and is ignored", unknown.key, unknown.message)),
                );
                rules
            }),
            (_, Some(unknown)) => Err(unknown),
            (Some(dialect), None) => read(dialect),
            (None, None) => match (read(Dialect::Lyft), read(Dialect::TrinoGateway)) {
                (Ok(lyft), Ok(other)) => difference(&lyft, &other).map_or(Ok(lyft), Err),
                (Ok(only), Err(_)) | (Err(_), Ok(only)) => Ok(only),
                // The fault is more likely in the file than in the dialect.
                (Err(lyft), Err(other)) => Err(if lyft.message.contains("dialect") { other } else { lyft }),
            },
        };
        rules.map_err(|problem| Problems::one(path, problem))
    }
}

fn problem(rule: &Spanned<Written>, line: u64, message: impl Into<String>) -> Problem {
    Problem {
        line: Some(line),
        key: format!("rule '{}'", rule.value.name.as_deref().unwrap_or("rule")),
        message: message.into(),
    }
}

/// What could make the two readings route differently.
fn difference(lyft: &Rules, other: &Rules) -> Option<Problem> {
    let at = |rule: &Rule, cause: String| Problem {
        line: Some(rule.line),
        key: format!("rule '{}'", rule.name),
        message: format!("{cause}; {NAME_ONE}"),
    };
    other.rules.iter().enumerate().find_map(|(index, rule)| {
        if lyft.rules.get(index).is_none_or(|same| same.line != rule.line) {
            return Some(at(rule, "the two dialects would fire the rules in different orders".to_owned()));
        }
        let Body::Simple { condition, actions } = &rule.body else { return None };
        let risky = actions.iter().chain([condition]).find_map(|script| script.may_throw.as_ref())?;
        Some(at(
            rule,
            format!("`{risky}` can fail, on which one dialect skips the rule and the other fails the query"),
        ))
    })
}

struct Reader {
    dialect: Dialect,
    warnings: Vec<String>,
}

impl Reader {
    fn in_order(&mut self, written: &[Spanned<Written>]) -> Loaded<Vec<Rule>> {
        let mut rules = written.iter().map(|rule| self.rule(rule)).collect::<Loaded<Vec<_>>>()?;
        if self.dialect == Dialect::TrinoGateway {
            rules.sort_by_key(|rule| rule.priority);
            return Ok(rules);
        }
        rules.sort_by_cached_key(|rule| (rule.priority, rule.name.encode_utf16().collect::<Vec<_>>()));
        rules.dedup_by(|later, first| {
            let is_twin = (later.priority, &later.name) == (first.priority, &first.name);
            let warning = || {
                format!(
                    "rule '{}' on line {} never fires: an earlier one has its name and priority",
                    later.name, later.line
                )
            };
            self.warnings.extend(is_twin.then(warning));
            is_twin
        });
        Ok(rules)
    }

    fn rule(&mut self, rule: &Spanned<Written>) -> Loaded<Rule> {
        let (written, line, is_lyft) = (&rule.value, rule.referenced.line(), self.dialect == Dialect::Lyft);
        let refuse = |message: &str| problem(rule, line, message);
        let priority = match &written.priority {
            Some(text) => text
                .value
                .parse()
                .map_err(|_| problem(rule, text.referenced.line(), "priority: expected a whole number"))?,
            None if is_lyft => i32::MAX - 1,
            None => 0,
        };
        let body = match (
            written.composite_rule_type.as_deref(),
            written.composing_rules.as_deref().unwrap_or_default(),
        ) {
            (None, []) => self.simple(rule)?,
            _ if !is_lyft => return Err(refuse("only the lyft dialect has composite rules")),
            (_, []) => return Err(refuse("composingRules is missing")),
            (Some("ActivationRuleGroup"), members) => Body::Activation(self.in_order(members)?),
            (Some("ConditionalRuleGroup"), members) => Body::Conditional(self.in_order(members)?),
            (Some("UnitRuleGroup"), members) => Body::Unit(self.in_order(members)?),
            _ => {
                return Err(refuse(
                    "compositeRuleType: expected ActivationRuleGroup, ConditionalRuleGroup or UnitRuleGroup",
                ));
            }
        };
        if let Body::Simple { condition, actions } = &body
            && actions.iter().chain([condition]).any(|script| script.misuses_or)
        {
            self.warnings.push(format!(
                "the rule on line {line} has `or` after a condition. As in MVEL, that ignores its right side; write ||"
            ));
        }
        let name = written.name.clone().or_else(|| is_lyft.then(|| "rule".to_owned()));
        let text = |script: &Spanned<String>| script.value.trim().to_owned();
        let condition =
            written.composite_rule_type.clone().or(written.condition.as_ref().map(text)).unwrap_or_default();
        let actions = written.actions.iter().flatten().map(text).collect();
        Ok(Rule {
            name: name.ok_or_else(|| refuse("name is missing"))?,
            priority,
            line,
            body,
            condition,
            actions,
        })
    }

    fn simple(&self, rule: &Spanned<Written>) -> Loaded<Body> {
        let is_lyft = self.dialect == Dialect::Lyft;
        let missing = |key| problem(rule, rule.referenced.line(), format!("{key} is missing"));
        let compile = |text: &Spanned<String>, is_action| {
            let vocabulary = Vocabulary { result: is_lyft || is_action, state: !is_lyft };
            let compile = if is_action { Script::action } else { Script::condition };
            compile(&text.value, vocabulary).map_err(|unsupported| {
                let lines_in =
                    text.value[..unsupported.offset].trim_end_matches([' ', '\t']).matches('\n').count();
                problem(rule, text.referenced.line() + lines_in as u64, unsupported.message)
            })
        };
        let condition = compile(rule.value.condition.as_ref().ok_or_else(|| missing("condition"))?, false)?;
        let actions = rule.value.actions.as_ref().filter(|actions| !is_lyft || !actions.is_empty());
        let actions = actions.ok_or_else(|| missing("actions"))?.iter().map(|action| compile(action, true));
        Ok(Body::Simple { condition, actions: actions.collect::<Loaded<_>>()? })
    }
}
