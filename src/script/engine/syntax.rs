//! Extends Rhai's grammar by rewriting its tokens as it parses. It adds the operator `@` and the method
//! `eval`, and refuses the ambiguous `-x ** y`. It also tells the shell whether input needs more lines. What needs
//! more than one token for another is in `rewrite`.

use std::cell::RefCell;
use std::rc::Rc;

use rhai::{AST, Engine, LexError, ParseError, ParseErrorType, Token};

use super::rewrite::pitfalls::WARN;
use super::rewrite::small_forms::{BARE_SHIFTS, COMMENTED, FORMAT};
use super::rewrite::{rewrite, slip_message};

/// `eval` is a keyword, so the method goes by this name inside Rhai.
pub const EVAL_METHOD: &str = "evaluate";
/// Rhai compiles a closure to a function whose name starts with this.
pub const CLOSURE_PREFIX: &str = "anon$";
/// The same as `*`.
const MATMUL_PRECEDENCE: u8 = 180;
/// The same as `<<`.
const SHIFT_PRECEDENCE: u8 = 210;
/// The same as `<`.
const COMPARISON_PRECEDENCE: u8 = 130;
/// Below that of any other operator.
const LOOSEST_PRECEDENCE: u8 = 2;

#[derive(Default)]
struct Rewriter {
    follows_custom: bool,
    follows_dot: bool,
    /// The operand being read began with a minus sign.
    is_negated: bool,
    /// The same, outside each bracket that is open.
    outer: Vec<bool>,
}

/// Compiles text with an engine whose grammar it has extended.
#[derive(Default)]
pub struct Parser(Rc<RefCell<Rewriter>>);

impl Rewriter {
    fn rewrite(&mut self, mut token: Token) -> Token {
        if let Token::Identifier(word) = &token
            && let Some(message) = slip_message(word)
        {
            return Token::LexError(LexError::ImproperSymbol(String::new(), message.into()).into());
        }
        // Rhai expects no sign after a custom operator.
        if self.follows_custom && token == Token::Minus {
            token = Token::UnaryMinus;
        }
        if self.follows_dot && matches!(&token, Token::Reserved(word) if word.as_str() == "eval") {
            token = Token::Identifier(Box::new(EVAL_METHOD.into()));
        }
        self.follows_custom = matches!(token, Token::Custom(_));
        self.follows_dot = matches!(token, Token::Period | Token::Elvis);
        if token == Token::PowerOf && self.is_negated {
            let message = "`-x ** y` is ambiguous: write `-(x ** y)` or `(-x) ** y`".into();
            return Token::LexError(LexError::ImproperSymbol("**".into(), message).into());
        }
        self.track_negation(&token);
        token
    }

    fn track_negation(&mut self, token: &Token) {
        match token {
            Token::UnaryMinus => self.is_negated = true,
            Token::IntegerConstant(value) => self.is_negated |= *value < 0,
            Token::FloatConstant(value) => self.is_negated |= value.0.is_sign_negative(),
            Token::LeftParen | Token::LeftBracket | Token::LeftBrace | Token::MapStart => {
                self.outer.push(std::mem::take(&mut self.is_negated));
            }
            Token::RightParen | Token::RightBracket => self.is_negated = self.outer.pop().unwrap_or(false),
            // A block ends the condition before it, as in `if x > -1 { … } y ** 2`.
            Token::RightBrace => {
                self.outer.pop();
                self.is_negated = false;
            }
            // These continue an operand.
            Token::Identifier(_) | Token::Reserved(_) | Token::Unit => {}
            Token::Period | Token::Elvis | Token::DoubleColon => {}
            _ => self.is_negated = false,
        }
    }
}

pub fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The word that some code starts with, which may be empty.
pub fn first_word(code: &str) -> &str {
    &code[..code.find(|c| !is_in_word(c)).unwrap_or(code.len())]
}

/// The word that some code ends with, which may be empty.
pub fn last_word(code: &str) -> &str {
    &code[code.trim_end_matches(is_in_word).len()..]
}

impl Parser {
    pub fn extend(&self, engine: &mut Engine) {
        let rewriter = self.0.clone();
        let shifts = BARE_SHIFTS.map(|(_, name)| (name, SHIFT_PRECEDENCE));
        let others = [
            ("@", MATMUL_PRECEDENCE),
            (WARN, COMPARISON_PRECEDENCE),
            (COMMENTED, LOOSEST_PRECEDENCE),
            (FORMAT, LOOSEST_PRECEDENCE),
        ];
        for (operator, precedence) in others.into_iter().chain(shifts) {
            engine.register_custom_operator(operator, precedence).expect("Rhai leaves it for custom use");
        }
        #[allow(deprecated, reason = "Rhai marks it so only to say that it may change")]
        engine.on_parse_token(move |token, _, _| rewriter.borrow_mut().rewrite(token));
    }

    /// The hook never sees the end of a text, so each compilation must start with this.
    pub fn start_afresh(&self) {
        self.0.take();
    }

    /// Takes code that has been rewritten.
    pub fn compile(&self, engine: &Engine, code: &str) -> Result<AST, ParseError> {
        self.start_afresh();
        engine.compile(code)
    }

    /// Whether more lines could complete this input.
    pub fn is_unfinished(&self, engine: &Engine, input: &str) -> bool {
        let (text, _) = rewrite(&format!("{input}\n"));
        let Err(ParseError(error, position)) = self.compile(engine, &text) else {
            return ends_inside_comment(engine, &text);
        };
        if matches!(*error, ParseErrorType::BadInput(LexError::UnterminatedString)) {
            // Only a string in backticks may span lines.
            let line = text.lines().nth(position.line().unwrap_or(1) - 1).unwrap_or("");
            let quote = line.chars().nth(position.position().unwrap_or(1) - 1);
            return text.contains('`') && quote != Some('"');
        }
        position.line().is_some_and(|line| line > text.lines().count())
    }
}

fn ends_inside_comment(engine: &Engine, text: &str) -> bool {
    if !text.contains("/*") {
        return false;
    }
    let inputs = [text];
    let (mut tokens, _) = engine.lex(&inputs);
    tokens.find(|(token, _)| matches!(token, Token::EOF | Token::LexError(_)));
    tokens.state.comment_level > 0
}
