//! Rule files of presto-gateway and Trino Gateway. Every rule whose condition holds fires, in order, so
//! the last to set the group decides.

mod file;
mod watch;

pub use watch::WatchedRules;

use super::mvel::{Scope, Script, Thrown};
use super::{Decision, RuleInput};
use crate::config::Dialect;
use crate::telemetry::METRICS;

pub struct Rules {
    pub dialect: Dialect,
    /// In the order of firing.
    rules: Vec<Rule>,
    /// What the dialect allows, but is probably a mistake.
    pub warnings: Vec<String>,
}

struct Rule {
    name: String,
    priority: i32,
    line: u64,
    body: Body,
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

    /// Each group that an action names outright, with the name of its rule.
    pub fn groups(&self) -> Vec<(&str, &str)> {
        let (mut rules, mut groups) = (Vec::from_iter(self.rules.iter().rev()), Vec::new());
        while let Some(rule) = rules.pop() {
            match &rule.body {
                Body::Simple { actions, .. } => {
                    groups.extend(
                        actions.iter().flat_map(|action| &action.groups).map(|group| (&**group, &*rule.name)),
                    );
                }
                Body::Activation(members) | Body::Conditional(members) | Body::Unit(members) => {
                    rules.extend(members)
                }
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
                    decision.fired.push((*name).to_owned());
                    actions.iter().try_for_each(|action| scope.run(action))
                })
            });
            let Err(thrown) = result else { continue };
            METRICS.rule_errors.inc();
            let problem = format!("rule '{}' failed: {thrown}", rule.name);
            if self.dialect == Dialect::TrinoGateway {
                return Decision { refusal: Some(format!("routing {problem}")), ..decision };
            }
            decision.problems.push(problem);
        }
        Decision { group: scope.result("routingGroup"), refusal: scope.result("refuse"), ..decision }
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
