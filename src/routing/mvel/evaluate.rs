//! Runs a compiled script for one statement.

use std::borrow::Cow;
use std::cell::OnceCell;

use fancy_regex::Regex;

use super::compile::{Node, Operator, RegexUse};
use super::methods::{self, MAX_ARGUMENTS};
use super::value::{NULL, Type, Value, WRONG_TYPE};
use super::{Script, Thrown};
use crate::engine::ClientHeaders;
use crate::routing::{RuleInput, Submission};
use crate::sql::Facts;

/// Of all loops in one script together, since a client's text can decide their length.
const MAX_TURNS: u32 = 20_000;

/// What all the rules for one statement see and share.
pub struct Scope<'a> {
    input: &'a RuleInput<'a>,
    pub(super) submission: &'a Submission,
    pub(super) facts: &'a Facts,
    pub(super) client: ClientHeaders<'a>,
    result: OnceCell<Value<'a>>,
    state: OnceCell<Value<'a>>,
}

enum Stop<'a> {
    Thrown(Thrown),
    Returned(Value<'a>),
}

impl From<Thrown> for Stop<'_> {
    fn from(thrown: Thrown) -> Self {
        Self::Thrown(thrown)
    }
}

struct Frame<'a, 's> {
    scope: &'s Scope<'a>,
    variables: Vec<Value<'a>>,
    turns: u32,
}

impl<'a> Scope<'a> {
    pub fn new(input: &'a RuleInput<'a>) -> Self {
        let (submission, facts) = (input.submission, input.facts);
        Self {
            input,
            submission,
            facts,
            client: submission.client(),
            result: OnceCell::new(),
            state: OnceCell::new(),
        }
    }

    pub(super) fn user(&self) -> Option<&'a str> {
        self.input.user()
    }

    pub(super) fn body(&self) -> &'a str {
        self.input.text()
    }

    pub fn holds(&self, condition: &'a Script) -> Result<bool, Thrown> {
        self.value_of(condition)?.boolean()
    }

    pub fn run(&self, action: &'a Script) -> Result<(), Thrown> {
        self.value_of(action).map(drop)
    }

    /// What the actions put into `result` under this key.
    pub fn result(&self, key: &'static str) -> Option<String> {
        self.result
            .get()?
            .get(&key.into())
            .ok()
            .filter(|value| *value != Value::Null)
            .map(|value| value.to_string())
    }

    fn value_of(&self, script: &'a Script) -> Result<Value<'a>, Thrown> {
        match (Frame { scope: self, variables: vec![Value::Null; script.variables], turns: 0 })
            .evaluate(&script.root)
        {
            Ok(value) | Err(Stop::Returned(value)) => Ok(value),
            Err(Stop::Thrown(thrown)) => Err(thrown),
        }
    }
}

impl<'a> Frame<'a, '_> {
    /// Most nodes are leaves, and these cost no call.
    #[inline(always)]
    fn evaluate(&mut self, node: &'a Node) -> Result<Value<'a>, Stop<'a>> {
        match node {
            Node::Text(text) => Ok(text.as_str().into()),
            Node::Object(kind) => Ok(Value::Object(*kind)),
            Node::Header(name) => Ok(self.scope.submission.header(name).into()),
            _ => self.evaluate_compound(node),
        }
    }

    fn evaluate_compound(&mut self, node: &'a Node) -> Result<Value<'a>, Stop<'a>> {
        let map = |cell: &OnceCell<Value<'a>>| cell.get_or_init(|| Value::Map(Default::default())).clone();
        Ok(match node {
            Node::Null => Value::Null,
            Node::Boolean(value) => Value::Boolean(*value),
            Node::Number(value) => Value::Number(*value),
            Node::Decimal(value) => Value::Decimal(*value),
            Node::Empty => Value::Empty,
            Node::Text(_) | Node::Object(_) | Node::Header(_) => self.evaluate(node)?,
            Node::Result => map(&self.scope.result),
            Node::State => map(&self.scope.state),
            Node::Variable(index) => self.variables[*index].clone(),
            Node::Collection { is_set, items } => {
                let collection = Value::collection(*is_set, None::<Value>);
                for item in items {
                    methods::add(&collection, &self.evaluate(item)?)?;
                }
                collection
            }
            Node::Call { methods, receiver, arguments, key } => {
                let this = match receiver {
                    None => Value::Null,
                    Some(receiver) => match self.evaluate(receiver)? {
                        Value::Null => return Err(NULL.into()),
                        this => this,
                    },
                };
                if let Some(key) = key {
                    return Ok(this.get(&key.as_str().into())?);
                }
                let mut values: [Value; MAX_ARGUMENTS] = Default::default();
                for (value, argument) in values.iter_mut().zip(arguments) {
                    *value = self.evaluate(argument)?;
                }
                let method = methods.iter().find(|method| method.on == this.kind() || method.on == Type::Any);
                (method.ok_or(WRONG_TYPE)?.call)(self.scope, &this, &values)?
            }
            Node::Regex(usage, text, regex) => apply_regex(usage, &self.evaluate(text)?, regex)?,
            Node::Not(inside) => (!self.evaluate(inside)?.boolean()?).into(),
            Node::Operators(first, rest) => {
                let mut value = self.evaluate(first)?;
                for (operator, right) in rest {
                    let is_decided = match operator {
                        Operator::Or | Operator::And => value.boolean()? == (*operator == Operator::Or),
                        Operator::OrElse => !value.is_nothing(),
                        _ => false,
                    };
                    if is_decided {
                        break;
                    }
                    value = apply(*operator, &value, &self.evaluate(right)?)?;
                }
                value
            }
            Node::Choice(parts) => {
                for pair in parts.chunks(2) {
                    match pair {
                        [condition, _] if !self.evaluate(condition)?.boolean()? => {}
                        _ => return self.evaluate(&pair[pair.len() - 1]),
                    }
                }
                Value::Null
            }
            Node::Block(nodes) => nodes.iter().try_fold(Value::Null, |_, node| self.evaluate(node))?,
            Node::Assign(index, value) => {
                self.variables[*index] = self.evaluate(value)?;
                self.variables[*index].clone()
            }
            Node::Each(index, parts) => {
                let items = self.evaluate(&parts[0])?.items()?.items.borrow().clone();
                for item in items {
                    self.take_turn()?;
                    self.variables[*index] = item;
                    self.evaluate(&parts[1])?;
                }
                Value::Null
            }
            Node::While(parts) => {
                while self.evaluate(&parts[0])?.boolean()? {
                    self.take_turn()?;
                    self.evaluate(&parts[1])?;
                }
                Value::Null
            }
            Node::Return(value) => return Err(Stop::Returned(self.evaluate(value)?)),
        })
    }

    fn take_turn(&mut self) -> Result<(), Thrown> {
        self.turns += 1;
        if self.turns > MAX_TURNS { Err("loops ran more than 20,000 times") } else { Ok(()) }
    }
}

fn apply<'a>(operator: Operator, left: &Value<'a>, right: &Value<'a>) -> Result<Value<'a>, Thrown> {
    Ok(match (operator, left, right) {
        (Operator::Or | Operator::And, ..) => right.boolean()?.into(),
        (Operator::OrElse, ..) => right.clone(),
        (Operator::Equal(wanted), ..) => (left.loosely_equals(right) == wanted).into(),
        (Operator::Contains, ..) => left.has(right).into(),
        (Operator::Order(..), Value::Null, _) | (Operator::Order(..), _, Value::Null) => false.into(),
        (Operator::Order(order, wanted), Value::Text(left), Value::Text(right)) => {
            ((left.encode_utf16().cmp(right.encode_utf16()) == order) == wanted).into()
        }
        (Operator::Order(order, wanted), ..) => left
            .combine(right, |a, b| Some(a.cmp(&b)), |a, b| a.partial_cmp(&b))?
            .is_some_and(|found| (found == order) == wanted)
            .into(),
        (Operator::Add, Value::Text(_), _) | (Operator::Add, _, Value::Text(_)) => {
            format!("{left}{right}").into()
        }
        (Operator::Add, ..) => {
            left.combine(right, |a, b| Value::from(a.wrapping_add(b)), |a, b| (a + b).into())?
        }
        (Operator::Subtract, ..) => {
            left.combine(right, |a, b| Value::from(a.wrapping_sub(b)), |a, b| (a - b).into())?
        }
        (Operator::Multiply, ..) => {
            left.combine(right, |a, b| Value::from(a.wrapping_mul(b)), |a, b| (a * b).into())?
        }
        // In MVEL even two whole numbers give a fraction.
        (Operator::Divide, ..) => (left.decimal()? / right.decimal()?).into(),
        (Operator::Remainder, ..) => left
            .combine(right, |a, b| a.checked_rem(b).map(Value::from), |a, b| Some((a % b).into()))?
            .ok_or(methods::DIVISION_BY_ZERO)?,
    })
}

fn apply_regex<'a>(usage: &RegexUse, subject: &Value, regex: &Regex) -> Result<Value<'a>, Thrown> {
    let text = match (usage, subject.text()) {
        (RegexUse::Operator, Err(_)) => Cow::Owned(subject.to_string()),
        (_, text) => Cow::Borrowed(text?),
    };
    let result = match usage {
        RegexUse::Operator | RegexUse::Matches => regex.is_match(&*text).map(Value::from),
        RegexUse::ReplaceAll(new) => {
            regex.try_replacen(&text, 0, new.as_str()).map(|text| text.into_owned().into())
        }
        RegexUse::Split => {
            regex.splitn(&text, MAX_TURNS as usize).collect::<Result<Vec<_>, _>>().map(|mut pieces| {
                // Java drops empty pieces at the end, and one at the start if the match there was empty.
                while !text.is_empty() && pieces.pop_if(|piece| piece.is_empty()).is_some() {}
                let starts_empty =
                    !text.is_empty() && matches!(regex.find(&*text), Ok(Some(found)) if found.end() == 0);
                Value::collection(false, pieces.into_iter().skip(starts_empty.into()).map(str::to_owned))
            })
        }
    };
    result.map_err(|_| "a regular expression took too long")
}
