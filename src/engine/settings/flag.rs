//! One row of the table of flags.

use anyhow::Result;

use super::chosen::Settings;
use super::values;
use crate::typed::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosts {
    Both,
    Patched,
    Plugin,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// `--no-` in front of its name turns it off.
    Switch(fn(&mut Settings, bool)),
    /// With what the help calls its value.
    Value(&'static str, fn(&mut Settings, &str) -> Result<()>),
    /// The same for a path, which on Unix may be any bytes.
    Path(&'static str, fn(&mut Settings, &[u8]) -> Result<()>),
    /// It prints the version, and ends the program.
    Version,
}

/// What holds unless the flag is given.
#[derive(Clone, Copy)]
pub(super) enum Otherwise {
    /// As if it had been given with this value.
    Is(&'static str),
    /// Its setting stays empty, which means this.
    Unset(&'static str),
}

/// What a flag means nothing without, besides the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Needs {
    Nothing,
    L1,
    /// It does no harm without one, so that is only warned of.
    L1ToMatter,
    SsdDirectory,
    PromptsDirectory,
}

pub struct Flag {
    pub name: &'static str,
    pub hosts: Hosts,
    pub(crate) kind: Kind,
    pub(super) otherwise: Otherwise,
    pub(super) needs: Needs,
    pub(super) purpose: &'static str,
}

pub(super) const SIZE: &str = "SIZE";
pub(super) const DIRECTORIES: &str = "--expert-cache-ssd";

impl Flag {
    pub(super) const fn new(name: &'static str, kind: Kind) -> Self {
        Self { name, kind, purpose: "", otherwise: Otherwise::Unset(""), hosts: Hosts::Both, needs: Needs::Nothing }
    }

    pub(super) const fn to(self, purpose: &'static str) -> Self {
        Self { purpose, ..self }
    }

    pub(super) const fn by_default(self, value: &'static str) -> Self {
        Self { otherwise: Otherwise::Is(value), ..self }
    }

    pub(super) const fn else_means(self, meaning: &'static str) -> Self {
        Self { otherwise: Otherwise::Unset(meaning), ..self }
    }

    pub(super) const fn needing(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }

    pub(super) const fn only_in(self, hosts: Hosts) -> Self {
        Self { hosts, ..self }
    }

    pub fn negation(&self) -> Option<String> {
        matches!(self.kind, Kind::Switch(_)).then(|| self.name.replacen("--", "--no-", 1))
    }

    pub fn variable(&self) -> Option<String> {
        let bare = self.name.trim_start_matches('-').replace('-', "_").to_uppercase();
        (!matches!(self.kind, Kind::Version)).then(|| format!("LLAMA_ARG_{bare}"))
    }

    pub fn value_hint(&self) -> Option<&'static str> {
        if let Kind::Value(hint, _) | Kind::Path(hint, _) = self.kind { Some(hint) } else { None }
    }

    pub fn default_text(&self) -> &'static str {
        let (Otherwise::Is(text) | Otherwise::Unset(text)) = self.otherwise;
        text
    }

    pub(crate) fn help(&self) -> String {
        match self.default_text() {
            "" => self.purpose.to_owned(),
            default => format!("{} (default: {default})", self.purpose),
        }
    }

    /// Its values on one command line add up, a line each. Any other flag's last value counts.
    pub(crate) fn adds_up(&self) -> bool {
        self.name == DIRECTORIES
    }

    /// A switch's value is `on` or `off`.
    pub(super) fn store(&self, settings: &mut Settings, value: &[u8]) -> Result<()> {
        let text = String::from_utf8_lossy(value);
        match self.kind {
            Kind::Switch(set) => set(settings, values::is_on(&text)?),
            Kind::Value(_, set) => set(settings, &text)?,
            Kind::Path(_, set) => set(settings, value)?,
            Kind::Version => {}
        }
        Ok(())
    }

    /// Returns a warning if the user has probably meant something else.
    pub(crate) fn apply(&self, settings: &mut Settings, value: &[u8]) -> Result<Option<String>> {
        self.store(settings, value)?;
        let value = String::from_utf8_lossy(value);
        let asks_nothing = self.default_text() == "off" && value.trim().eq_ignore_ascii_case("off");
        settings.given.retain(|name| *name != self.name);
        if !asks_nothing {
            settings.given.push(self.name);
        }
        let is_doubtful = self.value_hint() == Some(SIZE) && value.parse().is_ok_and(Size::is_doubtful);
        Ok(is_doubtful.then(|| format!("{} {value}: {}", self.name, crate::typed::DOUBT.to_string_lossy())))
    }
}
