//! The user's Hugging Face token.

use super::store::{hub_home, path_in};

pub(super) struct Token {
    pub secret: String,
    /// A variable or a file, for messages.
    pub origin: String,
}

impl Token {
    fn new(text: &str, origin: String) -> Option<Self> {
        let secret = text.trim().to_owned();
        if secret.is_empty() { None } else { Some(Self { secret, origin }) }
    }

    fn given() -> Option<Self> {
        Self::new(&std::env::var("HF_TOKEN").ok()?, "HF_TOKEN".to_owned())
    }

    /// By `hf auth login`.
    fn saved() -> Option<Self> {
        let path = path_in("HF_TOKEN_PATH").or_else(|| Some(hub_home()?.join("token")))?;
        Self::new(&std::fs::read_to_string(&path).ok()?, path.display().to_string())
    }

    pub(super) fn find() -> Option<Self> {
        Self::given().or_else(Self::saved)
    }
}
