//! The grammar.

use winnow::ascii::{digit1, multispace1, till_line_ending};
use winnow::combinator::{
    alt, cut_err, delimited, eof, fail, not, opt, preceded, repeat, separated, terminated,
};
use winnow::token::{any, none_of, one_of, take, take_until, take_while};
use winnow::{ModalResult, Parser, Stateful};

use super::Unsupported;

/// Of the tree, which is walked by recursion.
const MAX_DEPTH: usize = 64;
/// Loosest first, as MVEL ranks them. The longer of two that start alike comes first.
const OPERATORS: &[&[&str]] = &[
    &["or"],
    &["||"],
    &["&&", "and"],
    &["==", "!=", "<=", ">=", "<", ">"],
    &["+", "-"],
    &["*", "/", "%"],
    &["contains", "~="],
];

/// The state is the depth.
type Input<'s> = Stateful<&'s str, usize>;
type Parsed<'s> = ModalResult<Syntax<'s>>;

pub struct Syntax<'s> {
    /// How much of the script is left where it starts.
    pub rest: usize,
    pub form: Form<'s>,
    pub parts: Vec<Syntax<'s>>,
}

pub enum Form<'s> {
    Text(String),
    Number(i64),
    Decimal(f64),
    Name(&'s str),
    New(&'s str),
    List,
    /// The receiver, and then any arguments.
    Member {
        name: &'s str,
        has_parentheses: bool,
    },
    Not,
    /// Between each part and the next.
    Operators(Vec<&'static str>),
    /// Conditions and their branches in turn, and perhaps a last branch.
    Choice,
    Block,
    Assign(&'s str),
    Each(&'s str),
    While,
    Return,
}

pub fn parse(text: &str) -> Result<Syntax<'_>, Unsupported> {
    terminated(statements, (space, eof)).parse(Input { input: text, state: 0 }).map_err(|error| {
        let rest = text[error.offset()..].trim_start();
        let construct: String = rest.lines().next().unwrap_or_default().chars().take(40).collect();
        let message = match rest.is_empty() {
            true => "it ends too soon".to_owned(),
            false => format!("Segue cannot read the MVEL at `{construct}`"),
        };
        Unsupported { offset: text.len() - rest.len(), message }
    })
}

fn space(input: &mut Input) -> ModalResult<()> {
    let comment = alt((("//", till_line_ending).void(), ("/*", take_until(0.., "*/"), "*/").void()));
    repeat(0.., alt((multispace1.void(), comment))).parse_next(input)
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Takes `token` if it comes next.
fn eat(input: &mut Input, token: &'static str) -> bool {
    let runs_on = one_of(|next| is_in_word(next) && token.ends_with(is_in_word));
    matches!(opt((space, token, not(runs_on))).parse_next(input), Ok(Some(_)))
}

fn expect(input: &mut Input, token: &'static str) -> ModalResult<()> {
    if eat(input, token) { Ok(()) } else { cut_err(fail).parse_next(input) }
}

fn word<'s>(input: &mut Input<'s>) -> ModalResult<&'s str> {
    let package = opt(alt(("java.util.", "java.lang.")));
    preceded((space, package), take_while(1.., is_in_word)).parse_next(input)
}

fn deeper<'s>(input: &mut Input<'s>, parse: impl FnOnce(&mut Input<'s>) -> Parsed<'s>) -> Parsed<'s> {
    if input.state >= MAX_DEPTH {
        return cut_err(fail).parse_next(input);
    }
    input.state += 1;
    let parsed = parse(input);
    input.state -= 1;
    parsed
}

fn start(input: &mut Input) -> ModalResult<usize> {
    space(input).map(|()| input.len())
}

fn statements<'s>(input: &mut Input<'s>) -> Parsed<'s> {
    let (rest, mut parts) = (start(input)?, Vec::new());
    loop {
        while eat(input, ";") {}
        if start(input)? == 0 || input.starts_with('}') {
            return Ok(Syntax { rest, form: Form::Block, parts });
        }
        let before = input.input;
        parts.push(deeper(input, statement)?);
        let ends_in_block = before[..before.len() - input.len()].trim_end().ends_with('}');
        if !ends_in_block && start(input)? != 0 && !input.starts_with('}') {
            expect(input, ";")?;
        }
    }
}

fn block<'s>(input: &mut Input<'s>) -> Parsed<'s> {
    expect(input, "{")?;
    let body = statements(input)?;
    expect(input, "}").map(|()| body)
}

fn closed_by<'s>(input: &mut Input<'s>, closing: &'static str) -> Parsed<'s> {
    let inside = cut_err(expression).parse_next(input)?;
    expect(input, closing).map(|()| inside)
}

fn statement<'s>(input: &mut Input<'s>) -> Parsed<'s> {
    let rest = start(input)?;
    let declared = |input: &mut Input<'s>| {
        (word, opt(word)).map(|(first, second)| second.unwrap_or(first)).parse_next(input)
    };
    let (form, parts) = if eat(input, "if") {
        let mut parts = Vec::new();
        loop {
            expect(input, "(")?;
            parts.extend([closed_by(input, ")")?, block(input)?]);
            if !eat(input, "else") {
                break;
            } else if !eat(input, "if") {
                parts.push(block(input)?);
                break;
            }
        }
        (Form::Choice, parts)
    } else if eat(input, "foreach") || eat(input, "for") {
        let name = cut_err(delimited((space, '('), declared, (space, ':'))).parse_next(input)?;
        (Form::Each(name), vec![closed_by(input, ")")?, block(input)?])
    } else if eat(input, "while") {
        expect(input, "(")?;
        (Form::While, vec![closed_by(input, ")")?, block(input)?])
    } else if eat(input, "return") {
        (Form::Return, vec![expression(input)?])
    } else if let Some(name) = opt(terminated(declared, (space, '=', not('=')))).parse_next(input)? {
        (Form::Assign(name), vec![expression(input)?])
    } else {
        return expression(input);
    };
    Ok(Syntax { rest, form, parts })
}

fn expression<'s>(input: &mut Input<'s>) -> Parsed<'s> {
    deeper(input, |input| {
        let first = operation(input, 0)?;
        if !eat(input, "?") {
            return Ok(first);
        }
        Ok(Syntax {
            rest: first.rest,
            form: Form::Choice,
            parts: vec![first, closed_by(input, ":")?, expression(input)?],
        })
    })
}

fn operation<'s>(input: &mut Input<'s>, level: usize) -> Parsed<'s> {
    let Some(known) = OPERATORS.get(level) else { return operand(input) };
    let first = operation(input, level + 1)?;
    let (rest, mut parts, mut operators) = (first.rest, vec![first], Vec::new());
    while let Some(operator) = known.iter().find(|operator| eat(input, operator)) {
        operators.push(*operator);
        parts.push(cut_err(|input: &mut _| operation(input, level + 1)).parse_next(input)?);
    }
    Ok(if operators.is_empty() {
        parts.remove(0)
    } else {
        Syntax { rest, form: Form::Operators(operators), parts }
    })
}

fn operand<'s>(input: &mut Input<'s>) -> Parsed<'s> {
    let rest = start(input)?;
    if eat(input, "!") {
        return Ok(Syntax { rest, form: Form::Not, parts: vec![deeper(input, operand)?] });
    }
    let receiver = primary(input, rest)?;
    members(input, receiver, false)
}

/// After `.?`, a null anywhere in the chain makes the whole chain null.
fn members<'s>(input: &mut Input<'s>, receiver: Syntax<'s>, mut is_null_safe: bool) -> Parsed<'s> {
    let (rest, mut parts) = (start(input)?, vec![]);
    // No variable of the script's can have this name, nor can another place in it.
    let own_variable = input.input;
    let form = if eat(input, ".") {
        is_null_safe |= eat(input, "?");
        let name = cut_err(word).parse_next(input)?;
        let has_parentheses = eat(input, "(");
        if has_parentheses {
            parts = list(input, ")")?;
        }
        Form::Member { name, has_parentheses }
    } else if eat(input, "[") {
        parts.push(closed_by(input, "]")?);
        Form::Member { name: "get", has_parentheses: true }
    } else {
        return Ok(receiver);
    };
    let node = |form, parts| Syntax { rest, form, parts };
    let member = if is_null_safe {
        let null = || node(Form::Name("null"), vec![]);
        let is_null =
            node(Form::Operators(vec!["=="]), vec![node(Form::Assign(own_variable), vec![receiver]), null()]);
        parts.insert(0, node(Form::Name(own_variable), vec![]));
        node(Form::Choice, vec![is_null, null(), node(form, parts)])
    } else {
        parts.insert(0, receiver);
        node(form, parts)
    };
    deeper(input, |input| members(input, member, is_null_safe))
}

fn list<'s>(input: &mut Input<'s>, closing: &'static str) -> ModalResult<Vec<Syntax<'s>>> {
    let items = separated(0.., expression, (space, ',')).parse_next(input)?;
    expect(input, closing).map(|()| items)
}

fn primary<'s>(input: &mut Input<'s>, rest: usize) -> Parsed<'s> {
    let (form, parts) = if eat(input, "(") {
        return closed_by(input, ")");
    } else if eat(input, "[") {
        (Form::List, list(input, "]")?)
    } else if eat(input, "new") {
        (Form::New(cut_err(terminated(word, (space, '(', space, ')'))).parse_next(input)?), vec![])
    } else {
        // A leading 0 would make it octal.
        let number = (opt('-'), alt(("0", digit1))).take().parse_to().map(Form::Number);
        let decimal = (opt('-'), digit1, '.', digit1).take().parse_to().map(Form::Decimal);
        (alt((text.map(Form::Text), decimal, number, word.map(Form::Name))).parse_next(input)?, vec![])
    };
    Ok(Syntax { rest, form, parts })
}

fn text(input: &mut Input) -> ModalResult<String> {
    let quote = one_of(['"', '\'']).parse_next(input)?;
    let code = take(4_usize).verify_map(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?));
    let named = any.verify_map(|name| Some(b"\\\"'\n\r\t\x08\x0c"["\\\"'nrtbf".find(name)?].into()));
    let letter = alt((none_of([quote, '\\']), preceded('\\', alt((preceded('u', code), named)))));
    cut_err(terminated(repeat(0.., letter), quote)).parse_next(input)
}
