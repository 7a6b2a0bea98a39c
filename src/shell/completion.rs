//! Takes the text before the cursor, and gives what Tab offers, or the parameters to hint inside a call.

use super::commands;
use super::highlight::KEYWORDS;
use crate::evaluator::{Device, Devices};
use crate::script::{Vocabulary, last_word, vocabulary};

/// The functions whose string argument names a device.
const TAKE_DEVICES: [&str; 3] = ["with_device", "to_device", "query_device"];

pub enum Offer {
    /// Words that may replace the text from this offset on.
    Words(usize, Vec<String>),
    Paths,
}

struct Bracket<'a> {
    /// The opening character, or `#` for a map.
    kind: char,
    word_before: &'a str,
}

/// What is still open at the end of some code.
#[derive(Default)]
struct Nesting<'a> {
    /// Where the text of an open string starts.
    string_start: Option<usize>,
    /// Outermost first.
    brackets: Vec<Bracket<'a>>,
}

impl<'a> Nesting<'a> {
    fn at_end_of(code: &'a str) -> Nesting<'a> {
        let mut nesting = Nesting::default();
        let mut quote = '"';
        let mut chars = code.char_indices();
        while let Some((at, c)) = chars.next() {
            let is_in_string = nesting.string_start.is_some();
            match c {
                '\\' if is_in_string => drop(chars.next()),
                _ if is_in_string && c == quote => nesting.string_start = None,
                _ if is_in_string => {}
                '/' if code[at..].starts_with("//") => drop(chars.find(|&(_, c)| c == '\n')),
                '"' | '`' => {
                    nesting.string_start = Some(at + 1);
                    quote = c;
                }
                '(' | '[' | '{' => {
                    let kind = if c == '{' && code[..at].ends_with('#') { '#' } else { c };
                    nesting.brackets.push(Bracket { kind, word_before: last_word(&code[..at]) });
                }
                ')' | ']' | '}' => drop(nesting.brackets.pop()),
                _ => {}
            }
        }
        nesting
    }

    /// The function of the innermost open call.
    fn call(&self) -> Option<&'a str> {
        self.brackets.iter().rfind(|bracket| bracket.kind == '(').map(|bracket| bracket.word_before)
    }

    fn is_in_map(&self) -> bool {
        self.brackets.last().is_some_and(|bracket| bracket.kind == '#')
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

/// `line` is the text before the cursor, and `defined` the names that the user has defined.
pub fn offer(line: &str, defined: &[String], devices: &Devices) -> Offer {
    offer_in_command(line, devices).unwrap_or_else(|| offer_in_code(line, defined, devices))
}

/// `None` unless the line is a `:` command that takes something other than code here.
fn offer_in_command(line: &str, devices: &Devices) -> Option<Offer> {
    let command = line.trim_start().strip_prefix(':')?;
    let Some((name, argument)) = command.split_once(' ') else {
        return Some(starting_with(line, line.len() - command.len(), commands::names()));
    };
    let start = line.len() - argument.trim_start().len();
    Some(match (name, argument.split_once(' ')) {
        ("device", _) => starting_with(line, start, device_queries(devices).chain(["auto".into()])),
        ("load" | "cd" | "edit" | "save" | "!", _) | ("tune", Some(("load" | "import" | "save", _))) => {
            Offer::Paths
        }
        ("help", _) => starting_with(line, start, commands::names().chain(vocabulary().methods)),
        _ => return None,
    })
}

fn offer_in_code(line: &str, defined: &[String], devices: &Devices) -> Offer {
    let nesting = Nesting::at_end_of(line);
    if let Some(start) = nesting.string_start {
        let is_device = line[..start - 1].trim_end().ends_with("device:")
            || nesting.call().is_some_and(|call| TAKE_DEVICES.contains(&call));
        return if is_device { starting_with(line, start, device_queries(devices)) } else { Offer::Paths };
    }
    let start = line.len() - last_word(line).len();
    let before = line[..start].trim_end();
    let is_at_key = nesting.is_in_map() && before.ends_with(['{', ',']);
    if is_at_key && let Some(call) = nesting.call() {
        let keys = Vocabulary::options_of(call).into_iter().map(|option| format!("{option}: "));
        return starting_with(line, start, keys);
    }
    if before.ends_with('.') && !before.ends_with("..") {
        return starting_with(line, start, vocabulary().methods);
    }
    let built_in = vocabulary().functions.into_iter().chain(KEYWORDS).chain(["print", "true", "false"]);
    starting_with(line, start, built_in.chain(defined.iter().map(String::as_str)))
}

/// The function whose arguments the code ends in.
pub fn open_call(code: &str) -> Option<&str> {
    Nesting::at_end_of(code).call()
}

/// The parameters of a call that has just been opened.
pub fn parameters(line: &str) -> Option<&'static str> {
    let head = line.strip_suffix('(').filter(|_| Nesting::at_end_of(line).string_start.is_none())?;
    let name = last_word(head);
    let follows_dot = head[..head.len() - name.len()].ends_with('.');
    Vocabulary::parameters_of(name, follows_dot)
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
