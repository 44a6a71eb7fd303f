//! llama.cpp reads a number up to its first letter, so `-c 32k` is 32 tokens and `--cache-ram 1G` is one MiB.

use anyhow::{Context, Result};

use crate::MIB;
use crate::typed::{self, Size};

/// Flags, each followed by its variable.
pub const HOSTS_TOKEN_COUNTS: [&[&str]; 6] = [
    &["-c", "--ctx-size", "LLAMA_ARG_CTX_SIZE"],
    &["-b", "--batch-size", "LLAMA_ARG_BATCH"],
    &["-ub", "--ubatch-size", "LLAMA_ARG_UBATCH"],
    &["-n", "--predict", "--n-predict", "LLAMA_ARG_N_PREDICT"],
    &["-fitc", "--fit-ctx", "LLAMA_ARG_FIT_CTX"],
    &["--kv-unified-per-slot", "LLAMA_ARG_KV_UNIFIED_PER_SLOT"],
];
pub const HOSTS_SIZES: [&[&str]; 3] = [
    &["--cache-ram", "-cram", "LLAMA_ARG_CACHE_RAM"],
    &["-fitt", "--fit-target", "LLAMA_ARG_FIT_TARGET"],
    &["--moe-cache-mib", "LLAMA_ARG_MOE_CACHE_MIB"],
];

fn plain_mib(text: &str) -> Result<String> {
    if text.trim().parse::<i32>().is_ok() {
        return Ok(text.trim().to_owned());
    }
    let bytes = text.parse::<Size>()?.of_ram().context("expected a size, such as 8G")?;
    Ok((bytes / MIB).to_string())
}

/// The value as llama.cpp would have it. Those of other flags are returned as they are.
pub fn plain_host_value(flag: &str, value: &str) -> Result<String> {
    let is_in = |table: &[&[&str]]| table.iter().any(|names| names.contains(&flag));
    if is_in(&HOSTS_SIZES) {
        // There may be one for each device.
        let sizes: Vec<String> = value.split([',', '/']).map(plain_mib).collect::<Result<_>>()?;
        return Ok(sizes.join(","));
    }
    if is_in(&HOSTS_TOKEN_COUNTS) && value.trim().parse::<i32>().is_err() {
        return Ok(typed::tokens(value)?.to_string());
    }
    Ok(value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_become_plain_numbers_or_are_refused() {
        for (flag, typed, plain) in [
            ("-c", "32k", "32768"),
            ("--ctx-size", "0", "0"),
            ("-n", "-1", "-1"),
            ("-cram", "1G", "1024"),
            ("-cram", "-1", "-1"),
            ("-fitt", "0.5 GiB,256", "512,256"),
            ("--alias", "32k", "32k"),
        ] {
            assert_eq!(plain_host_value(flag, typed).unwrap(), plain);
        }
        for (flag, typed) in [("-c", "32x"), ("-c", "4G"), ("-c", ""), ("-cram", "1K"), ("-cram", "auto")] {
            assert!(plain_host_value(flag, typed).is_err(), "{flag} {typed}");
        }
    }
}
