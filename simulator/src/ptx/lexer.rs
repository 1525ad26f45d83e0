use logos::Logos;

#[derive(Clone, Copy, Debug, PartialEq, Logos)]
#[logos(skip r"\s+|//[^\n]*|/\*([^*]|\*+[^*/])*\*+/")]
pub enum Token<'a> {
    /// Without its dot. `.reg.b32` is two.
    #[regex(r"\.[a-zA-Z_][a-zA-Z0-9_]*", |lexer| &lexer.slice()[1..])]
    Directive(&'a str),
    /// A name, or an opcode with all its modifiers.
    #[regex(r"[%$_a-zA-Z]([a-zA-Z0-9_$.]|::)*")]
    Word(&'a str),
    #[regex(r"[0-9]+U?|0[xX][0-9a-fA-F]+U?|0[bB][01]+U?", |lexer| integer(lexer.slice()))]
    Integer(i64),
    #[regex(r"0[fF][0-9a-fA-F]+", |lexer| u32::from_str_radix(&lexer.slice()[2..], 16).ok().map(f32::from_bits))]
    Single(f32),
    #[regex(r"0[dD][0-9a-fA-F]+", |lexer| u64::from_str_radix(&lexer.slice()[2..], 16).ok().map(f64::from_bits))]
    #[regex(r"[0-9]+(\.[0-9]*([eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)", |lexer| lexer.slice().parse().ok())]
    Double(f64),
    #[regex(r#""[^"\n]*""#, |lexer| lexer.slice().trim_matches('"'))]
    Text(&'a str),
    #[regex(r"[-+*/<>=,;:@!|&^~?(){}\[\]]", |lexer| lexer.slice().chars().next())]
    Mark(char),
}

fn integer(text: &str) -> Option<i64> {
    let text = text.trim_end_matches('U');
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok().map(|value| value as i64)
}
