//! Changes to Rhai's grammar, made on its stream of tokens.

use std::cell::RefCell;
use std::rc::Rc;

use rhai::{AST, Engine, LexError, ParseError, ParseErrorType, Token};

/// `eval` is a keyword, so the method goes by this name inside Rhai.
pub const EVAL_METHOD: &str = "evaluate";
/// The same as `*`.
const MATMUL_PRECEDENCE: u8 = 180;

#[derive(Default)]
struct Scanner {
    follows_matmul: bool,
    follows_dot: bool,
    /// The operand being read began with a minus sign.
    is_negated: bool,
    /// The same, outside each bracket that is open.
    outer: Vec<bool>,
}

/// Compiles text with an engine whose grammar it has extended.
#[derive(Default)]
pub struct Parser(Rc<RefCell<Scanner>>);

impl Scanner {
    fn rewrite(&mut self, token: Token) -> Token {
        // Rhai expects no sign after a custom operator.
        let is_operand = std::mem::replace(&mut self.follows_matmul, matches!(token, Token::Custom(_)));
        let token = if is_operand && token == Token::Minus { Token::UnaryMinus } else { token };
        let follows_dot =
            std::mem::replace(&mut self.follows_dot, matches!(token, Token::Period | Token::Elvis));
        match &token {
            Token::Reserved(word) if follows_dot && word.as_str() == "eval" => {
                return Token::Identifier(Box::new(EVAL_METHOD.into()));
            }
            Token::PowerOf if self.is_negated => {
                let message = "`-x ** y` is ambiguous: write `-(x ** y)` or `(-x) ** y`".into();
                return Token::LexError(LexError::ImproperSymbol("**".into(), message).into());
            }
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
            Token::Unit => {}
            Token::Identifier(_) | Token::Reserved(_) | Token::Period | Token::Elvis | Token::DoubleColon => {
            }
            _ => self.is_negated = false,
        }
        token
    }
}

pub fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl Parser {
    pub fn extend(&self, engine: &mut Engine) {
        let scanner = self.0.clone();
        engine.register_custom_operator("@", MATMUL_PRECEDENCE).expect("Rhai reserves `@` for custom use");
        #[allow(deprecated, reason = "Rhai marks it so only to say that it may change")]
        engine.on_parse_token(move |token, _, _| scanner.borrow_mut().rewrite(token));
    }

    /// The hook never sees the end of a text, so each compilation must start it afresh.
    pub fn compile(&self, engine: &Engine, text: &str) -> Result<AST, ParseError> {
        self.0.take();
        engine.compile(text)
    }

    /// Whether more lines could complete this input.
    pub fn is_unfinished(&self, engine: &Engine, input: &str) -> bool {
        let text = format!("{input}\n");
        match self.compile(engine, &text) {
            Err(ParseError(error, position))
                if matches!(*error, ParseErrorType::BadInput(LexError::UnterminatedString)) =>
            {
                let line = text.lines().nth(position.line().unwrap_or(1) - 1).unwrap_or("");
                text.contains('`') && line.chars().nth(position.position().unwrap_or(1) - 1) != Some('"')
            }
            Err(ParseError(_, position)) => position.line().is_some_and(|line| line > text.lines().count()),
            Ok(_) => ends_inside_comment(engine, &text),
        }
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
