//! `serve` and `worker` take another program's flags among their own. This puts those after `--`, where clap expects them.

use std::ffi::OsString;

const PASSING_COMMANDS: [&str; 2] = ["serve", "worker"];

fn is_flag(word: &str) -> bool {
    word.strip_prefix('-').is_some_and(|rest| rest.starts_with(|letter: char| letter == '-' || letter.is_alphabetic()))
}

/// How many more words belong to it, if it is one of the command's own flags.
fn values_of_own(command: &clap::Command, word: &str) -> Option<usize> {
    let (name, joined_value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
    if ["-h", "--help"].contains(&name) {
        return Some(0);
    }
    let is_named = |argument: &&clap::Arg| {
        let long = argument.get_long().map(|long| format!("--{long}"));
        let short = argument.get_short().map(|short| format!("-{short}"));
        [long, short].iter().flatten().any(|own| own == name)
    };
    let argument = command.get_arguments().find(is_named)?;
    Some(usize::from(argument.get_action().takes_values() && joined_value.is_none()))
}

/// llama.cpp does not understand `--flag=value`.
fn unjoined(word: OsString) -> Vec<OsString> {
    match word.to_str().filter(|text| is_flag(text)).and_then(|text| text.split_once('=')) {
        Some((name, value)) => vec![name.into(), value.into()],
        None => vec![word],
    }
}

/// A word is the model if it follows no flag that could take it as a value.
fn sorted(command: &clap::Command, words: Vec<OsString>) -> Vec<OsString> {
    let mut own = Vec::new();
    let mut passed = Vec::new();
    let mut has_model = false;
    let mut may_be_value = false;
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        if text == "--" {
            passed.extend(words.by_ref());
        } else if let Some(values) = values_of_own(command, &text) {
            own.push(word);
            own.extend(words.by_ref().take(values));
            may_be_value = false;
        } else if is_flag(&text) || may_be_value || has_model {
            passed.extend(unjoined(word));
            may_be_value = is_flag(&text) && !text.contains('=');
        } else {
            own.push(word);
            has_model = true;
        }
    }
    own.push("--".into());
    own.extend(passed);
    own
}

/// `words` are a whole command line.
pub(crate) fn after_separator(commands: &clap::Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let verb = words.get(1).and_then(|verb| verb.to_str()).filter(|verb| PASSING_COMMANDS.contains(verb));
    if let Some(command) = verb.and_then(|verb| commands.find_subcommand(verb)) {
        let arguments = words.split_off(2);
        words.extend(sorted(command, arguments));
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sort(line: &str) -> String {
        let command = clap::Command::new("serve").arg(clap::Arg::new("rpc").long("rpc"));
        let words = sorted(&command, line.split(' ').map(OsString::from).collect());
        words.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn the_servers_flags_may_come_anywhere() {
        assert_eq!(sort("m.gguf --port 80 --rpc a:1 -c 32k"), "m.gguf --rpc a:1 -- --port 80 -c 32k");
        assert_eq!(sort("-ngl -1 m.gguf --jinja --rpc=a:1"), "m.gguf --rpc=a:1 -- -ngl -1 --jinja");
        assert_eq!(sort("--port=80 m.gguf -ot a=CPU"), "m.gguf -- --port 80 -ot a=CPU");
        assert_eq!(sort("-m m.gguf -h"), "-h -- -m m.gguf");
    }

    #[test]
    fn what_follows_the_separator_is_left_as_it_is() {
        assert_eq!(sort("m.gguf -t 2 -- --rpc a:1 --help"), "m.gguf -- -t 2 --rpc a:1 --help");
    }
}
