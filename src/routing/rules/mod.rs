//! Rule files of presto-gateway and Trino Gateway. Every rule whose condition holds fires, in order, so
//! the last to set the group decides.

mod file;
mod pushed;
mod watch;

pub use pushed::PushedRules;
pub use watch::WatchedRules;

use super::mvel::{Scope, Script, Thrown};
use super::{Decision, RuleInput};
use crate::config::Dialect;

pub struct Rules {
    pub dialect: Dialect,
    /// In the order of firing.
    rules: Vec<Rule>,
    /// What the dialect allows, but is probably a mistake.
    pub warnings: Vec<String>,
    pub text: String,
    pub digest: u64,
}

struct Rule {
    name: String,
    priority: i32,
    line: u64,
    body: Body,
    /// Its condition, or its kind if it has members.
    condition: String,
    actions: Vec<String>,
}

/// A rule as its file has it.
#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct WrittenRule {
    pub name: String,
    pub line: u64,
    /// How many composite rules it is inside. It follows the one that it is a member of.
    pub depth: usize,
    /// For a composite rule, its kind.
    pub condition: String,
    pub actions: Vec<String>,
}

enum Body {
    Simple {
        condition: Script,
        actions: Vec<Script>,
    },
    /// The first member that holds.
    Activation(Vec<Rule>),
    /// If the first member holds, all that hold.
    Conditional(Vec<Rule>),
    /// All members or none.
    Unit(Vec<Rule>),
}

type Firing<'r> = Vec<(&'r str, &'r [Script])>;

impl Rules {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| rule.name.as_str())
    }

    /// Every rule with its depth, each before its members.
    fn all(&self) -> Vec<(&Rule, usize)> {
        let (mut rest, mut all) = (Vec::from_iter(self.rules.iter().rev().map(|rule| (rule, 0))), Vec::new());
        while let Some((rule, depth)) = rest.pop() {
            if let Body::Activation(members) | Body::Conditional(members) | Body::Unit(members) = &rule.body {
                rest.extend(members.iter().rev().map(|member| (member, depth + 1)));
            }
            all.push((rule, depth));
        }
        all
    }

    pub fn written(&self) -> Vec<WrittenRule> {
        let written = |(rule, depth): (&Rule, usize)| WrittenRule {
            name: rule.name.clone(),
            line: rule.line,
            depth,
            condition: rule.condition.clone(),
            actions: rule.actions.clone(),
        };
        self.all().into_iter().map(written).collect()
    }

    /// Each group that an action names outright, with the name of its rule.
    pub fn groups(&self) -> Vec<(&str, &str)> {
        let mut groups = Vec::new();
        for (rule, _) in self.all() {
            if let Body::Simple { actions, .. } = &rule.body {
                groups.extend(
                    actions.iter().flat_map(|action| &action.groups).map(|group| (&**group, &*rule.name)),
                );
            }
        }
        groups
    }

    pub fn decide(&self, input: &RuleInput) -> Decision {
        let (scope, mut decision, mut firing) = (Scope::new(input), Decision::default(), Vec::new());
        for rule in &self.rules {
            firing.clear();
            let result = rule.holds(&scope, &mut firing).and_then(|_| {
                firing.iter().try_for_each(|(name, actions)| {
                    decision.ruling.fired.push((*name).to_owned());
                    let ran = actions.iter().try_for_each(|action| scope.run(action));
                    let refusal = scope.result("refuse");
                    if refusal != decision.refusal {
                        decision.ruling.refused_by = refusal.is_some().then(|| (*name).to_owned());
                        decision.refusal = refusal;
                    }
                    ran
                })
            });
            let Err(thrown) = result else { continue };
            decision.failed_rules += 1;
            let problem = format!("rule '{}' failed: {thrown}", rule.name);
            if self.dialect == Dialect::TrinoGateway {
                decision.ruling.refused_by = Some(rule.name.clone());
                return Decision { refusal: Some(format!("routing {problem}")), ..decision };
            }
            decision.problems.push(problem);
        }
        Decision { group: scope.result("routingGroup"), ..decision }
    }
}

impl Rule {
    /// If it holds, adds what it would run to `firing`.
    fn holds<'r>(&'r self, scope: &Scope<'r>, firing: &mut Firing<'r>) -> Result<bool, Thrown> {
        let before = firing.len();
        let holds = match &self.body {
            Body::Simple { condition, actions } => {
                scope.holds(condition)? && {
                    firing.push((&self.name, actions));
                    true
                }
            }
            Body::Activation(members) => members
                .iter()
                .try_fold(false, |any, member| Ok::<_, Thrown>(any || member.holds(scope, firing)?))?,
            Body::Unit(members) => members
                .iter()
                .try_fold(true, |all, member| Ok::<_, Thrown>(all && member.holds(scope, firing)?))?,
            Body::Conditional(members) => match members.as_slice() {
                [guard, next, ..] if guard.priority == next.priority => {
                    return Err("two of its members share the lowest priority");
                }
                [guard, others @ ..] if guard.holds(scope, firing)? => others
                    .iter()
                    .try_for_each(|member| member.holds(scope, firing).map(drop))
                    .map(|()| true)?,
                _ => false,
            },
        };
        if !holds {
            firing.truncate(before);
        }
        Ok(holds)
    }
}

#[cfg(test)]
mod tests;
