//! What Tab offers, and the signature that is hinted inside a call.

use super::commands;
use crate::evaluator::{Device, Devices};
use crate::script::{Vocabulary, is_in_word, vocabulary};

pub const KEYWORDS: [&str; 19] = [
    "as", "break", "catch", "const", "continue", "do", "else", "fn", "for", "if", "import", "in", "let",
    "loop", "return", "switch", "throw", "try", "while",
];
const TAKE_DEVICES: [&str; 3] = ["with_device", "to_device", "query_device"];

pub enum Offer {
    /// Words that may replace the text from this offset on.
    Words(usize, Vec<String>),
    Paths,
}

/// Where the end of some code stands.
#[derive(Default)]
struct Place<'a> {
    /// Where the text of an open string starts.
    string: Option<usize>,
    /// Each open bracket, with the word before it. A map's is `#`.
    open: Vec<(char, &'a str)>,
}

fn last_word(code: &str) -> &str {
    &code[code.trim_end_matches(is_in_word).len()..]
}

impl<'a> Place<'a> {
    fn at_end_of(code: &'a str) -> Place<'a> {
        let (mut place, mut quote, mut chars) = (Place::default(), '"', code.char_indices());
        while let Some((at, c)) = chars.next() {
            match c {
                '\\' if place.string.is_some() => drop(chars.next()),
                _ if place.string.is_some() => place.string = place.string.filter(|_| c != quote),
                '"' | '`' => (place.string, quote) = (Some(at + 1), c),
                '{' if code[..at].ends_with('#') => place.open.push(('#', "")),
                '(' | '[' | '{' => place.open.push((c, last_word(&code[..at]))),
                ')' | ']' | '}' => drop(place.open.pop()),
                _ => {}
            }
        }
        place
    }

    fn call(&self) -> Option<&'a str> {
        self.open.iter().rev().find(|(bracket, _)| *bracket == '(').map(|(_, name)| *name)
    }
}

fn starting_with(line: &str, start: usize, words: impl IntoIterator<Item = impl Into<String>>) -> Offer {
    let mut words: Vec<String> =
        words.into_iter().map(Into::into).filter(|word| word.starts_with(&line[start..])).collect();
    words.sort();
    words.dedup();
    Offer::Words(start, words)
}

fn device_queries(devices: &Devices) -> impl Iterator<Item = String> {
    let name = |device: &Device| [device.name.clone(), format!("/{}:0", device.kind.name())];
    devices.ranked().into_iter().flat_map(name).chain(["default".into()])
}

/// `line` is the text before the cursor, and `own` the names that the user has defined.
pub fn offer(line: &str, own: &[String], devices: &Devices) -> Offer {
    let Vocabulary { functions, methods } = vocabulary();
    if let Some(command) = line.trim_start().strip_prefix(':') {
        let Some((name, argument)) = command.split_once(' ') else {
            return starting_with(line, line.len() - command.len(), commands::names());
        };
        let start = line.len() - argument.trim_start().len();
        match (name, argument.split_once(' ')) {
            ("device", _) => {
                return starting_with(line, start, device_queries(devices).chain(["auto".into()]));
            }
            ("load", _) | ("tune", Some(("load" | "import" | "save", _))) => return Offer::Paths,
            ("help", _) => return starting_with(line, start, methods.into_iter().chain(commands::names())),
            _ => {}
        }
    }
    let (place, start) = (Place::at_end_of(line), line.len() - last_word(line).len());
    let before = line[..start].trim_end();
    match (place.string, place.call()) {
        (Some(start), call)
            if line[..start - 1].trim_end().ends_with("device:")
                || call.is_some_and(|call| TAKE_DEVICES.contains(&call)) =>
        {
            starting_with(line, start, device_queries(devices))
        }
        (Some(_), _) => Offer::Paths,
        (None, Some(call))
            if place.open.last().is_some_and(|(bracket, _)| *bracket == '#')
                && before.ends_with(['{', ',']) =>
        {
            starting_with(
                line,
                start,
                Vocabulary::options_of(call).into_iter().map(|option| format!("{option}: ")),
            )
        }
        _ if before.ends_with('.') && !before.ends_with("..") => starting_with(line, start, methods),
        _ => starting_with(
            line,
            start,
            functions
                .into_iter()
                .chain(KEYWORDS)
                .chain(["print", "true", "false"])
                .chain(own.iter().map(String::as_str)),
        ),
    }
}

/// The parameters of a call that has just been opened.
pub fn parameters(line: &str) -> Option<&'static str> {
    let head = line.strip_suffix('(').filter(|_| Place::at_end_of(line).string.is_none())?;
    let name = last_word(head);
    Vocabulary::parameters_of(name, head[..head.len() - name.len()].ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::{Offer, offer, parameters};

    fn words(line: &str) -> String {
        match offer(line, &["weights".into()], &crate::runtime::Runtime::captured().0.devices) {
            Offer::Words(start, words) => format!("{}|{}", &line[..start], words.join(" ")),
            Offer::Paths => "paths".into(),
        }
    }

    #[test]
    fn tab_offers_what_fits_the_place() {
        assert_eq!(words("1 + log_s"), "1 + |log_softmax");
        assert_eq!(words("relu(wei"), "relu(|weights");
        assert_eq!(words("é.to_m"), "é.|to_math");
        assert_eq!(words("adam(0.1).mini"), "adam(0.1).|minimize minimum");
        assert_eq!(words("sum(t, #{axis: [0, 1], kee"), "sum(t, #{axis: [0, 1], |keepdims: ");
        assert_eq!(words(":dev"), ":|device devices");
        assert_eq!(words(":time softp"), ":time |softplus");
        assert_eq!([words("load(\"da"), words(":load a"), words(":tune load ")], ["paths"; 3]);
    }

    #[test]
    fn an_open_call_hints_its_parameters() {
        assert_eq!([parameters("softmax("), parameters("t.softmax(")], [Some("t, axis?)"), Some("axis?)")]);
        assert_eq!([parameters("print(\"softmax("), parameters("(")], [None, None]);
    }
}
