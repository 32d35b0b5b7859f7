//! Resolves every name in a script, and finds whether it could throw.

use fancy_regex::Regex;

use super::methods::{self, Method, Risk};
use super::parse::{Form, Syntax, parse};
use super::value::Type;
use super::{Unsupported, objects};
use crate::config::JavaPattern;

/// The names that only some scripts have.
#[derive(Clone, Copy)]
pub struct Vocabulary {
    pub result: bool,
    pub state: bool,
}

pub struct Script {
    pub(super) root: Node,
    pub(super) variables: usize,
    /// The first thing in it that could throw, such as a call on a header that may be absent.
    pub may_throw: Option<String>,
    /// It has an `or` after a condition, where that does not mean `||`.
    pub misuses_or: bool,
    /// The groups that it names outright.
    pub groups: Vec<String>,
}

pub(super) enum Node {
    Null,
    Boolean(bool),
    Number(i64),
    Decimal(f64),
    Empty,
    Text(String),
    Object(Type),
    /// `request.getHeader` of a literal, which most rules are made of.
    Header(http::HeaderName),
    Result,
    State,
    Variable(usize),
    Collection {
        is_set: bool,
        items: Vec<Node>,
    },
    /// The receiver's type picks among `methods`. On a map, a `key` is looked up instead.
    Call {
        methods: Vec<&'static Method>,
        receiver: Option<Box<Node>>,
        arguments: Vec<Node>,
        key: Option<String>,
    },
    Regex(RegexUse, Box<Node>, Box<Regex>),
    Not(Box<Node>),
    Operators(Box<Node>, Vec<(Operator, Node)>),
    Choice(Vec<Node>),
    Block(Vec<Node>),
    Assign(usize, Box<Node>),
    Each(usize, Box<[Node; 2]>),
    While(Box<[Node; 2]>),
    Return(Box<Node>),
}

pub(super) enum RegexUse {
    Operator,
    Matches,
    Split,
    ReplaceAll(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operator {
    /// MVEL's `or`, which gives the first value that is not null or empty.
    OrElse,
    Or,
    And,
    Equal(bool),
    Contains,
    /// Holds if the order is, or else if it is not, this.
    Order(std::cmp::Ordering, bool),
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

struct Typed {
    node: Node,
    kind: Type,
    may_be_null: bool,
}

fn sure(node: Node, kind: Type) -> Typed {
    Typed { node, kind, may_be_null: matches!(kind, Type::Null | Type::Any) }
}

type Compiled<T = Typed> = Result<T, Unsupported>;

struct Compiler<'s> {
    text: &'s str,
    vocabulary: Vocabulary,
    variables: Vec<(&'s str, Type, bool)>,
    may_throw: Option<String>,
    misuses_or: bool,
    groups: Vec<String>,
}

impl Script {
    pub fn action(text: &str, vocabulary: Vocabulary) -> Compiled<Self> {
        Self::compile(text, vocabulary, Type::Any)
    }

    pub fn condition(text: &str, vocabulary: Vocabulary) -> Compiled<Self> {
        Self::compile(text, vocabulary, Type::Boolean)
    }

    fn compile(text: &str, vocabulary: Vocabulary, gives: Type) -> Compiled<Self> {
        let mut compiler = Compiler {
            text,
            vocabulary,
            variables: Vec::new(),
            may_throw: None,
            misuses_or: false,
            groups: Vec::new(),
        };
        let root = compiler.expect(&parse(text)?, gives)?;
        let Compiler { variables, may_throw, misuses_or, groups, .. } = compiler;
        Ok(Self { root, variables: variables.len(), may_throw, misuses_or, groups })
    }
}

impl<'s> Compiler<'s> {
    fn refuse<T>(&self, at: &Syntax, message: impl Into<String>) -> Compiled<T> {
        Err(Unsupported { offset: self.text.len() - at.rest, message: message.into() })
    }

    fn note_risk(&mut self, is_risky: bool, at: &Syntax) {
        if is_risky && self.may_throw.is_none() {
            self.may_throw = Some(
                self.text[self.text.len() - at.rest..]
                    .chars()
                    .take_while(|&next| next != '\n')
                    .take(40)
                    .collect(),
            );
        }
    }

    fn expect(&mut self, syntax: &Syntax<'s>, wanted: Type) -> Compiled<Node> {
        let Typed { node, kind, may_be_null } = self.compile(syntax)?;
        if ![Type::Any, kind].contains(&wanted) && kind != Type::Any {
            return self.refuse(syntax, format!("expected a {wanted:?} here, not a {kind:?}"));
        }
        self.note_risk(wanted != Type::Any && (may_be_null || kind != wanted), syntax);
        Ok(node)
    }

    fn all(&mut self, parts: &[Syntax<'s>]) -> Compiled<Vec<Node>> {
        parts.iter().map(|part| self.expect(part, Type::Any)).collect()
    }

    fn compile(&mut self, syntax: &Syntax<'s>) -> Compiled {
        let parts = &syntax.parts;
        Ok(match &syntax.form {
            Form::Text(text) => sure(Node::Text(text.clone()), Type::Text),
            Form::Number(number) => sure(Node::Number(*number), Type::Number),
            Form::Decimal(number) => sure(Node::Decimal(*number), Type::Number),
            Form::Name(name) => self.name(syntax, name)?,
            Form::New(class) => self.call(syntax, None, &format!("new {class}"), &[])?,
            Form::List => sure(Node::Collection { is_set: false, items: self.all(parts)? }, Type::Collection),
            Form::Member { name, .. } => self.member(syntax, name)?,
            Form::Not => sure(Node::Not(self.expect(&parts[0], Type::Boolean)?.into()), Type::Boolean),
            Form::Operators(operators) => self.operators(operators, parts)?,
            Form::Choice => {
                let (mut nodes, mut kinds) = (Vec::new(), Vec::new());
                for (index, part) in parts.iter().enumerate() {
                    if index % 2 == 0 && index + 1 < parts.len() {
                        nodes.push(self.expect(part, Type::Boolean)?);
                    } else {
                        let branch = self.compile(part)?;
                        kinds.push((branch.kind, branch.may_be_null));
                        nodes.push(branch.node);
                    }
                }
                let is_uniform = parts.len() % 2 == 1 && kinds.iter().all(|kind| *kind == kinds[0]);
                let (kind, may_be_null) = if is_uniform { kinds[0] } else { (Type::Any, true) };
                Typed { node: Node::Choice(nodes), kind, may_be_null }
            }
            Form::Block => {
                let Some((last, others)) = parts.split_last() else {
                    return Ok(sure(Node::Null, Type::Null));
                };
                let (mut nodes, last) = (self.all(others)?, self.compile(last)?);
                nodes.push(last.node);
                Typed { node: if others.is_empty() { nodes.remove(0) } else { Node::Block(nodes) }, ..last }
            }
            Form::Assign(name) => {
                let value = self.compile(&parts[0])?;
                Typed {
                    node: Node::Assign(self.assign(name, value.kind, value.may_be_null), value.node.into()),
                    ..value
                }
            }
            Form::Each(name) => {
                let items = self.expect(&parts[0], Type::Collection)?;
                let variable = self.assign(name, Type::Any, true);
                sure(Node::Each(variable, [items, self.compile(&parts[1])?.node].into()), Type::Null)
            }
            Form::While => {
                let nodes = [self.expect(&parts[0], Type::Boolean)?, self.compile(&parts[1])?.node];
                sure(Node::While(nodes.into()), Type::Null)
            }
            Form::Return => {
                let value = self.compile(&parts[0])?;
                Typed { node: Node::Return(value.node.into()), ..value }
            }
        })
    }

    fn assign(&mut self, name: &'s str, kind: Type, may_be_null: bool) -> usize {
        let Some(at) = self.variables.iter().position(|(known, ..)| *known == name) else {
            self.variables.push((name, kind, may_be_null));
            return self.variables.len() - 1;
        };
        if self.variables[at] != (name, kind, may_be_null) {
            self.variables[at] = (name, Type::Any, true);
        }
        at
    }

    fn name(&self, at: &Syntax, name: &str) -> Compiled {
        if let Some(index) = self.variables.iter().position(|(known, ..)| *known == name) {
            let (_, kind, may_be_null) = self.variables[index];
            // The receiver of a null-safe call has been checked.
            let may_be_null = may_be_null && !name.starts_with(['.', '[']);
            return Ok(Typed { node: Node::Variable(index), kind, may_be_null });
        }
        let object = |kind| sure(Node::Object(kind), kind);
        Ok(match name {
            "true" | "false" => sure(Node::Boolean(name == "true"), Type::Boolean),
            "null" | "nil" => sure(Node::Null, Type::Null),
            "empty" => sure(Node::Empty, Type::Any),
            "request" => object(Type::Request),
            "trinoRequestUser" => object(Type::User),
            "trinoQueryProperties" => object(Type::Query),
            "result" if self.vocabulary.result => sure(Node::Result, Type::Map),
            "state" if self.vocabulary.state => sure(Node::State, Type::Map),
            "result" | "state" => return self.refuse(at, format!("this dialect has no `{name}` here")),
            _ => return self.refuse(at, format!("Segue does not know `{name}`")),
        })
    }

    fn member(&mut self, syntax: &Syntax<'s>, name: &str) -> Compiled {
        let (receiver, arguments) = (&syntax.parts[0], &syntax.parts[1..]);
        if let Form::Name(class) = receiver.form
            && class.starts_with(char::is_uppercase)
            && self.name(receiver, class).is_err()
        {
            if let ("Arrays", "asList") | ("List" | "Set", "of") = (class, name)
                && !matches!(arguments, [Syntax { form: Form::Member { .. } | Form::Name(_), .. }])
            {
                return Ok(sure(
                    Node::Collection { is_set: class == "Set", items: self.all(arguments)? },
                    Type::Collection,
                ));
            } else if let ("Arrays", "asList", [array]) = (class, name, arguments) {
                return Ok(sure(self.expect(array, Type::Collection)?, Type::Collection));
            }
            let class = if class == "StrictMath" { "Math" } else { class };
            return self.call(syntax, None, &format!("{class}.{name}"), arguments);
        }
        if let (Form::Name("result"), "put", [key, Syntax { form: Form::Text(group), .. }]) =
            (&receiver.form, name, arguments)
            && (matches!(&key.form, Form::Text(key) if key == "routingGroup")
                || matches!(key.form, Form::Member { name: "RESULTS_ROUTING_GROUP_KEY", .. }))
        {
            self.groups.push(group.clone());
        }
        let (usage, kind) = match (name, arguments) {
            ("matches", [_]) => (RegexUse::Matches, Type::Boolean),
            ("split", [_]) => (RegexUse::Split, Type::Collection),
            ("replaceAll", [_, Syntax { form: Form::Text(new), .. }]) if !new.contains(['$', '\\']) => {
                (RegexUse::ReplaceAll(new.clone()), Type::Text)
            }
            _ => {
                let receiver = self.compile(receiver)?;
                if let (Node::Object(Type::Request), "getHeader", [Syntax { form: Form::Text(header), .. }]) =
                    (&receiver.node, name, arguments)
                    && let Ok(header) = header.parse()
                {
                    return Ok(Typed { node: Node::Header(header), kind: Type::Text, may_be_null: true });
                }
                return self.call(syntax, Some(receiver), name, arguments);
            }
        };
        let text = self.expect(receiver, Type::Text)?;
        Ok(sure(self.regex(usage, text, &arguments[0])?, kind))
    }

    fn regex(&self, usage: RegexUse, text: Node, pattern: &Syntax) -> Compiled<Node> {
        let Form::Text(source) = &pattern.form else {
            return self.refuse(pattern, "a regular expression must be written out in quotes");
        };
        let is_whole = matches!(usage, RegexUse::Operator | RegexUse::Matches);
        match JavaPattern::parse(source)
            .and_then(|parsed| if is_whole { parsed.whole() } else { parsed.anywhere() })
        {
            Ok(regex) => Ok(Node::Regex(usage, text.into(), regex.into())),
            Err(problem) => self.refuse(pattern, format!("`{source}` {problem}")),
        }
    }

    fn call(
        &mut self,
        at: &Syntax,
        receiver: Option<Typed>,
        name: &str,
        arguments: &[Syntax<'s>],
    ) -> Compiled {
        let is_property = matches!(at.form, Form::Member { has_parentheses: false, .. });
        let (on, may_be_null) =
            receiver.as_ref().map_or((Type::Null, false), |typed| (typed.kind, typed.may_be_null));
        let is_getter = |method: &str| {
            let rest = method.strip_prefix("get").or(method.strip_prefix("is")).unwrap_or_default();
            is_property && rest.get(1..) == name.get(1..) && rest.eq_ignore_ascii_case(name)
        };
        let methods: Vec<_> = (methods::METHODS.iter().chain(objects::METHODS))
            .filter(|method| {
                method.on == on || method.on == Type::Any || (on == Type::Any && method.on != Type::Null)
            })
            .filter(|method| {
                method.takes.len() == arguments.len() && (method.name == name || is_getter(method.name))
            })
            .collect();
        let key = (is_property && on == Type::Map && methods.is_empty()).then(|| name.to_owned());
        if methods.is_empty() && key.is_none() {
            let owner =
                if matches!(on, Type::Null | Type::Any) { String::new() } else { format!(" on a {on:?}") };
            return self
                .refuse(at, format!("Segue has no `{name}` with {} argument(s){owner}", arguments.len()));
        }
        let only = methods.first().filter(|_| methods.len() == 1);
        let arguments = arguments.iter().enumerate().map(|(index, argument)| {
            self.expect(argument, only.map_or(Type::Any, |method| method.takes[index]))
        });
        let arguments = arguments.collect::<Compiled<Vec<_>>>()?;
        let has_risk = |risk| methods.iter().any(|method| method.risk == risk);
        self.note_risk(may_be_null || on == Type::Any || has_risk(Risk::Throws), at);

        let kind = methods
            .first()
            .map(|first| first.gives)
            .filter(|&first| methods.iter().all(|method| method.gives == first));
        let may_be_null = key.is_some() || has_risk(Risk::GivesNull);
        let receiver = receiver.map(|typed| typed.node.into());
        Ok(Typed {
            node: Node::Call { methods, receiver, arguments, key },
            kind: kind.unwrap_or(Type::Any),
            may_be_null,
        })
    }

    fn operators(&mut self, operators: &[&str], parts: &[Syntax<'s>]) -> Compiled {
        use std::cmp::Ordering::{Greater, Less};
        let is_logical = matches!(operators[0], "&&" | "and" | "||");
        let (first, mut kind) = match is_logical {
            true => (self.expect(&parts[0], Type::Boolean)?, Type::Boolean),
            false => self.compile(&parts[0]).map(|first| (first.node, first.kind))?,
        };
        if operators == ["~="] {
            return Ok(sure(self.regex(RegexUse::Operator, first, &parts[1])?, Type::Boolean));
        }
        let mut rest = Vec::new();
        for (&symbol, part) in operators.iter().zip(&parts[1..]) {
            let operator = match symbol {
                "||" => Operator::Or,
                "&&" | "and" => Operator::And,
                "or" => Operator::OrElse,
                "/" => Operator::Divide,
                "+" => Operator::Add,
                "-" => Operator::Subtract,
                "*" => Operator::Multiply,
                "%" => Operator::Remainder,
                // MVEL ranks these in an order of its own.
                _ if operators.len() > 1 => {
                    return self.refuse(part, "put parentheses around one of these comparisons");
                }
                "==" | "!=" => Operator::Equal(symbol == "=="),
                "<" | ">=" => Operator::Order(Less, symbol == "<"),
                ">" | "<=" => Operator::Order(Greater, symbol == ">"),
                _ => Operator::Contains,
            };
            let right = if is_logical {
                sure(self.expect(part, Type::Boolean)?, Type::Boolean)
            } else {
                self.compile(part)?
            };
            let are_numbers = [kind, right.kind] == [Type::Number; 2];
            kind = match operator {
                Operator::OrElse => {
                    self.misuses_or |= kind == Type::Boolean;
                    if kind == right.kind { kind } else { Type::Any }
                }
                Operator::Add if [kind, right.kind].contains(&Type::Text) => Type::Text,
                Operator::Add
                | Operator::Subtract
                | Operator::Multiply
                | Operator::Divide
                | Operator::Remainder => {
                    self.note_risk(!are_numbers, part);
                    if are_numbers { Type::Number } else { Type::Any }
                }
                _ => {
                    self.note_risk(matches!(operator, Operator::Order(..)) && !are_numbers, part);
                    Type::Boolean
                }
            };
            rest.push((operator, right.node));
        }
        Ok(sure(Node::Operators(first.into(), rest), kind))
    }
}
