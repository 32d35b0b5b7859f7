//! Java's regular expressions, which the engines' selectors and the gateways' rules are written in.
//! They are checked as Java checks them, and spelled for fancy-regex.

use std::iter::Peekable;
use std::str::Chars;

const MAX_DEPTH: usize = 50;
const SPACE: &str = r"\x20\t\n\x0B\f\r";
const HORIZONTAL: &str = r"\x20\t\xA0\x{1680}\x{180e}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}";
const VERTICAL: &str = r"\n\x0B\f\r\x85\x{2028}\x{2029}";
const POSIX: &[&str] = &[
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank", "Cntrl",
    "XDigit", "Space",
];
const JAVA_PROPERTIES: &[(&str, &str)] = &[
    ("javaLowerCase", r"\p{Lowercase}"),
    ("javaUpperCase", r"\p{Uppercase}"),
    ("javaWhitespace", r"\s"),
    ("javaLetter", r"\pL"),
    ("javaDigit", r"\p{Nd}"),
    ("javaLetterOrDigit", r"\pL\p{Nd}"),
    ("javaAlphabetic", r"\p{Alphabetic}"),
];

type Parsed<T> = Result<T, &'static str>;

pub struct JavaPattern {
    spelled: String,
    pub group_names: Vec<String>,
}

impl JavaPattern {
    pub fn parse(pattern: &str) -> Result<Self, String> {
        let unquoted = without_quotes(pattern);
        let mut parser =
            Parser { rest: unquoted.chars().peekable(), names: Vec::new(), flags: Flags::default() };
        let spelled = parser.alternatives(0, false).and_then(|(spelled, _)| match parser.rest.next() {
            Some(_) => Err("a ) closes nothing"),
            None => Ok(spelled),
        });
        let spelled = spelled.map_err(|problem| format!("is not a Java regular expression: {problem}"))?;
        Ok(Self { spelled, group_names: parser.names })
    }

    /// Like Java's `matches`, it must match the whole text.
    pub fn whole(&self) -> Result<fancy_regex::Regex, String> {
        compile(&format!(r"\A(?:{})\z", self.spelled))
    }

    pub fn anywhere(&self) -> Result<fancy_regex::Regex, String> {
        compile(&self.spelled)
    }
}

fn compile(spelled: &str) -> Result<fancy_regex::Regex, String> {
    let regex = fancy_regex::RegexBuilder::new(spelled).backtrack_limit(200_000).build();
    regex.map_err(|error| format!("is a regular expression that Segue cannot run: {error}"))
}

/// Java, too, rewrites `\Q…\E` before it reads anything else.
fn without_quotes(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('\\') {
        out.push_str(before);
        if let Some(quoted) = after.strip_prefix('Q') {
            let (quoted, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            out.extend(quoted.chars().map(literal));
            rest = after;
        } else {
            let end = after.ceil_char_boundary(1);
            out.extend(["\\", &after[..end]]);
            rest = &after[end..];
        }
    }
    out + rest
}

fn literal(letter: char) -> String {
    if letter.is_alphabetic() { letter.into() } else { format!(r"\x{{{:x}}}", u32::from(letter)) }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    comments: bool,
    dot_all: bool,
    multiline: bool,
    unicode: bool,
}

enum Atom {
    Letter(char),
    Set(String),
    Other(String),
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    names: Vec<String>,
    flags: Flags,
}

impl Parser<'_> {
    fn eat(&mut self, letter: char) -> bool {
        self.rest.next_if_eq(&letter).is_some()
    }

    fn take_while(&mut self, most: usize, wanted: impl Fn(&char) -> bool) -> String {
        std::iter::from_fn(|| self.rest.next_if(&wanted)).take(most).collect()
    }

    fn skip_comments(&mut self) {
        while self.flags.comments
            && let Some(first) = self.rest.next_if(|&next| next.is_ascii_whitespace() || next == '#')
        {
            self.take_while(if first == '#' { usize::MAX } else { 0 }, |&next| next != '\n');
        }
    }

    /// Also says whether its length is fixed.
    fn alternatives(&mut self, depth: usize, behind: bool) -> Parsed<(String, bool)> {
        if depth > MAX_DEPTH {
            return Err("it nests too deeply");
        }
        let (mut out, mut is_fixed) = (String::new(), true);
        loop {
            self.skip_comments();
            let Some(first) = self.rest.next_if(|&next| next != ')') else { return Ok((out, is_fixed)) };
            let (atom, atom_is_fixed) = match first {
                '|' => {
                    out.push('|');
                    is_fixed = false;
                    continue;
                }
                '*' | '+' | '?' | '{' => return Err("a repetition has nothing before it"),
                '(' => match self.group(depth, behind, &mut out)? {
                    Some(group) => group,
                    None => continue,
                },
                '[' => (self.class(depth)?, true),
                '.' if self.flags.dot_all => ("(?s:.)".to_owned(), true),
                '.' => (r"[^\n\r\x85\x{2028}\x{2029}]".to_owned(), true),
                '^' | '$' if self.flags.multiline => (format!("(?m:{first})"), true),
                '^' => (r"\A".to_owned(), true),
                '$' => (r"(?=(?:\r\n|[\n\r])?\z)".to_owned(), true),
                '\\' => match self.escape()? {
                    Atom::Letter(letter) => (literal(letter), true),
                    Atom::Other(text) if behind && text.starts_with(r"\k") => {
                        return Err("a look-behind has no bound");
                    }
                    Atom::Set(text) | Atom::Other(text) => (text, true),
                },
                letter => (literal(letter), true),
            };
            let repetition = self.repetition()?;
            let is_unbounded = repetition.starts_with(['*', '+']) || repetition.contains(",}");
            if behind && first == '(' && (is_unbounded || (!atom_is_fixed && repetition.starts_with('{'))) {
                return Err("a look-behind has no bound");
            }
            is_fixed &= atom_is_fixed && repetition.is_empty();
            out.extend([atom, repetition]);
        }
    }

    fn repetition(&mut self) -> Parsed<String> {
        self.skip_comments();
        let mut text = self.take_while(1, |next| "*+?{".contains(*next));
        if text == "{" {
            let bounds = self.take_while(usize::MAX, |next| next.is_ascii_digit() || *next == ',');
            let (least, most) = bounds.split_once(',').unwrap_or((&bounds, ""));
            let in_order = |least: i32| most.is_empty() || most.parse().is_ok_and(|most: i32| least <= most);
            if !self.eat('}') || !least.parse().is_ok_and(in_order) {
                return Err("expected {n}, {n,} or {n,m}");
            }
            text = format!("{{{bounds}}}");
        }
        if !text.is_empty() {
            text.extend(self.rest.next_if(|next| "?+".contains(*next)));
        }
        Ok(text)
    }

    /// `None` if it only sets flags, which go to `out`.
    fn group(&mut self, depth: usize, mut behind: bool, out: &mut String) -> Parsed<Option<(String, bool)>> {
        let outer = self.flags;
        let opening = if !self.eat('?') {
            String::new()
        } else if let Some(kind) = self.rest.next_if(|next| "=!>".contains(*next)) {
            format!("?{kind}")
        } else if !self.eat('<') {
            let case = self.set_flags();
            if self.eat(')') {
                out.extend((!case.is_empty()).then(|| format!("(?{case})")));
                return Ok(None);
            }
            self.eat(':').then(|| format!("?{case}:")).ok_or("(? is followed by something unknown")?
        } else if let Some(kind) = self.rest.next_if(|next| "=!".contains(*next)) {
            behind = true;
            format!("?<{kind}")
        } else {
            let name = self.name()?;
            if self.names.contains(&name) {
                return Err("two groups have one name");
            }
            self.names.push(name.clone());
            format!("?<{name}>")
        };
        let (inside, is_fixed) = self.alternatives(depth + 1, behind)?;
        self.flags = outer;
        self.eat(')').then(|| Some((format!("({opening}{inside})"), is_fixed))).ok_or("a ( is not closed")
    }

    /// Returns the one flag that fancy-regex is left to apply.
    fn set_flags(&mut self) -> &'static str {
        let (mut on, mut case) = (true, "");
        while let Some(flag) = self.rest.next_if(|&next| "idmsuxUc".contains(next) || (on && next == '-')) {
            match flag {
                '-' => on = false,
                'i' => case = if on { "i" } else { "-i" },
                'x' => self.flags.comments = on,
                's' => self.flags.dot_all = on,
                'm' => self.flags.multiline = on,
                'U' => self.flags.unicode = on,
                _ => {}
            }
        }
        case
    }

    fn name(&mut self) -> Parsed<String> {
        let name = self.take_while(usize::MAX, char::is_ascii_alphanumeric);
        let is_valid = name.starts_with(|first: char| first.is_ascii_alphabetic()) && self.eat('>');
        is_valid.then_some(name).ok_or("a group's name must be a letter and then letters or digits")
    }

    fn class(&mut self, depth: usize) -> Parsed<String> {
        let mut out = String::from(if self.eat('^') { "[^" } else { "[" });
        let start = out.len();
        loop {
            self.skip_comments();
            let atom = match self.rest.next().ok_or("a [ is not closed")? {
                ']' if out.len() > start => return Ok(out + "]"),
                '[' if depth > MAX_DEPTH => return Err("it nests too deeply"),
                '[' => Atom::Set(self.class(depth + 1)?),
                '&' if self.eat('&') => match self.rest.peek() {
                    Some(']' | '&') => return Err("&& has nothing after it"),
                    _ => Atom::Set("&&".to_owned()),
                },
                '\\' => self.escape()?,
                letter => Atom::Letter(letter),
            };
            let mut ahead = self.rest.clone();
            let is_range = ahead.next() == Some('-') && !matches!(ahead.next(), Some('[' | ']'));
            out += &match atom {
                Atom::Letter(low) if is_range => {
                    let high = match self.rest.nth(1).ok_or("a [ is not closed")? {
                        '\\' => self.escape()?,
                        letter => Atom::Letter(letter),
                    };
                    match high {
                        Atom::Letter(high) if low <= high => format!("{}-{}", literal(low), literal(high)),
                        _ => return Err("a range is out of order"),
                    }
                }
                Atom::Letter(letter) => literal(letter),
                Atom::Set(set) => set,
                Atom::Other(_) => return Err("that escape cannot stand in a [ ]"),
            };
        }
    }

    fn escape(&mut self) -> Parsed<Atom> {
        let first = self.rest.next().ok_or("it ends in a backslash")?;
        let set =
            |members: &str| Atom::Set(format!("[{}{members}]", if first.is_uppercase() { "^" } else { "" }));
        let code = |digits: String, least, radix| {
            let number = u32::from_str_radix(&digits, radix)
                .ok()
                .filter(|&code| digits.len() >= least && code < 0x11_0000);
            number
                .map(|code| Atom::Letter(char::from_u32(code).unwrap_or('\u{fffd}')))
                .ok_or("a character's code is not valid")
        };
        Ok(match first {
            'd' | 'D' | 'w' | 'W' | 's' | 'S' if self.flags.unicode => Atom::Set(format!(r"\{first}")),
            'd' | 'D' => set("0-9"),
            'w' | 'W' => set("0-9A-Za-z_"),
            's' | 'S' => set(SPACE),
            'h' | 'H' => set(HORIZONTAL),
            'v' | 'V' => set(VERTICAL),
            'p' | 'P' => set(&self.property()?),
            't' => Atom::Letter('\t'),
            'n' => Atom::Letter('\n'),
            'r' => Atom::Letter('\r'),
            'f' => Atom::Letter('\x0c'),
            'a' => Atom::Letter('\x07'),
            'e' => Atom::Letter('\x1b'),
            'c' => code((u32::from(self.rest.next().ok_or(r"it ends in \c")?) ^ 64).to_string(), 1, 10)?,
            '0' => {
                let most = if self.rest.peek().is_some_and(|&next| next <= '3') { 3 } else { 2 };
                code(self.take_while(most, |next| next.is_digit(8)), 1, 8)?
            }
            'x' if self.eat('{') => {
                let digits = self.take_while(8, char::is_ascii_hexdigit);
                code(digits, if self.eat('}') { 1 } else { usize::MAX }, 16)?
            }
            'x' => code(self.take_while(2, char::is_ascii_hexdigit), 2, 16)?,
            'u' => code(self.take_while(4, char::is_ascii_hexdigit), 4, 16)?,
            'b' | 'B' | 'A' | 'z' | 'G' | 'X' => Atom::Other(format!(r"\{first}")),
            'Z' => Atom::Other(r"(?=(?:\r\n|[\n\r])?\z)".to_owned()),
            'R' => Atom::Other(format!(r"(?:\r\n|[{VERTICAL}])")),
            '1'..='9' => Atom::Other(format!(r"\k<{first}>")),
            'k' if self.eat('<') => match self.name()? {
                name if self.names.contains(&name) => Atom::Other(format!(r"\k<{name}>")),
                _ => return Err("no group before it has that name"),
            },
            letter if letter.is_ascii_alphabetic() => return Err("an escape is unknown"),
            letter => Atom::Letter(letter),
        })
    }

    fn property(&mut self) -> Parsed<String> {
        let name = if self.eat('{') {
            let name = self.take_while(usize::MAX, |&next| next != '}');
            self.eat('}').then_some(name).ok_or("a { is not closed")?
        } else {
            self.take_while(1, |_| true)
        };
        if POSIX.contains(&name.as_str()) {
            return Ok(format!("[:{}:]", name.to_lowercase()));
        }
        if let Some((_, set)) = JAVA_PROPERTIES.iter().find(|(java, _)| *java == name) {
            return Ok((*set).to_owned());
        }
        let is_category = name.len() <= 2
            && name.starts_with(char::is_uppercase)
            && !name.ends_with(|last: char| name.len() == 2 && last.is_uppercase());
        let bare = ["Is", "In", "sc=", "script=", "gc=", "general_category="]
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix));
        let set = bare.or(is_category.then_some(&name)).map(|bare| format!(r"\p{{{bare}}}"));
        set.filter(|set| regex::Regex::new(set).is_ok()).ok_or("a property is unknown")
    }
}
