use std::fs;
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use super::facts::sha256;
use super::seal;
use crate::release::check::Report;
use crate::release::listing::Listing;
use crate::release::receipts::{GATES, Outcome, STATEMENT};

fn sealed(scratch: &Path, archive: &str, gates: Value) -> seal::Args {
    let args = seal::Args { folder: scratch.join("top"), facts: scratch.join("facts"), archive: scratch.join(archive) };
    fs::create_dir_all(args.folder.join("bin")).unwrap();
    fs::write(args.folder.join("bin/program"), (0..3000).map(|n| format!("{n} ")).collect::<String>()).unwrap();
    fs::write(args.folder.join("README.md"), "words").unwrap();
    let facts = json!({
        "target": "linux-cpu", "builder": "urn:test", "commit": "abc", "clean": true, "toolchains": {}, "cmake": {},
        "components": [{"name": "a", "version": "1", "licence": "MIT", "purl": "pkg:cargo/a@1"}], "gates": gates,
    });
    fs::write(&args.facts, facts.to_string()).unwrap();
    seal::run(&args).unwrap();
    args
}

fn refusal(path: &Path) -> String {
    format!("{:#}", Report::of(path).unwrap_err())
}

fn tar_of(path: &Path, entries: &[(&str, tar::EntryType, u64)]) {
    let mut sink = flate2::write::GzEncoder::new(fs::File::create(path).unwrap(), flate2::Compression::fast());
    for &(name, kind, size) in entries {
        let mut header = tar::Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        sink.write_all(header.as_bytes()).unwrap();
    }
    sink.finish().unwrap();
}

#[test]
fn packing_twice_gives_the_same_bytes_and_they_verify() {
    for name in ["release.tar.gz", "release.zip"] {
        let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let gates = json!({"help": {"result": "passed", "detail": ""}});
        let seal::Args { folder, archive, .. } = sealed(first.path(), name, gates.clone());
        assert_eq!(fs::read(&archive).unwrap(), fs::read(sealed(second.path(), name, gates).archive).unwrap());
        for report in [Report::of(&archive).unwrap(), Report::of(&folder).unwrap()] {
            assert!(report.is_sound() && report.files == 7);
            assert_eq!(
                (report.gates["help"].result, report.gates["tokens"].result),
                (Outcome::Passed, Outcome::NotRun)
            );
            let patch = &report.build["resolvedDependencies"][2];
            assert_eq!(patch["digest"]["sha256"], sha256(&fs::read(patch["name"].as_str().unwrap()).unwrap()));
        }
    }
}

#[test]
fn changed_missing_and_extra_files_are_named() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = sealed(scratch.path(), "release.zip", json!({})).folder;
    let edit = |name: &str, from: &str, to: &str| {
        fs::write(folder.join(name), fs::read_to_string(folder.join(name)).unwrap().replace(from, to)).unwrap();
    };
    edit("bin/program", "7", "8");
    edit(GATES, "not_run", "passed");
    edit(STATEMENT, "\"abc\"", "\"abd\"");
    fs::rename(folder.join("README.md"), folder.join("bin/other")).unwrap();
    let report = Report::of(&folder).unwrap();
    assert_eq!(report.changed, [STATEMENT, "provenance/statement.sha256", "bin/program", GATES]);
    assert_eq!((&report.missing[..], &report.extra[..]), (&["README.md".into()][..], &["bin/other".into()][..]));
    assert!(!report.is_sound() && report.gates.is_empty());
}

#[test]
fn a_failed_gate_or_a_wrong_checksum_does_not_verify() {
    let scratch = tempfile::tempdir().unwrap();
    let failed = sealed(scratch.path(), "failed.zip", json!({"ui": {"result": "failed", "detail": ""}})).archive;
    assert!(!Report::of(&failed).unwrap().is_sound());
    let archive = sealed(scratch.path(), "release.zip", json!({})).archive;
    for (hash, is_sound) in [(sha256(&fs::read(&archive).unwrap()).to_uppercase(), true), (sha256(b""), false)] {
        fs::write(scratch.path().join("SHA256SUMS"), format!("\u{feff}{hash} *release.zip\r\n")).unwrap();
        let report = Report::of(&archive).unwrap();
        assert_eq!((report.matches_sha256sums, report.is_sound()), (Some(is_sound), is_sound));
    }
}

#[test]
fn hostile_archives_are_refused_by_name() {
    use tar::EntryType::{GNULongName, Regular, Symlink};
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("hostile.tar.gz");
    for (entries, cause) in [
        (vec![("top/../../x", Regular, 0)], "could escape"),
        (vec![("/etc/x", Regular, 0)], "could escape"),
        (vec![("top/..\\x", Regular, 0)], "could escape"),
        (vec![("C:/x", Regular, 0)], "could escape"),
        (vec![("top/a", Regular, 0), ("other/a", Regular, 0)], "outside the top folder"),
        (vec![("top/a", Regular, 0), ("top/a", Regular, 0)], "twice"),
        (vec![("top/a", Symlink, 0)], "a link"),
        (vec![("top/a", GNULongName, 1 << 32)], "special file"),
        (vec![("top/a", Regular, 5 << 30)], "limit of 4 GiB"),
        (vec![("top/provenance/gates.json", Regular, 17 << 20)], "limit of 16 MiB"),
        (vec![("top/a", Regular, 9)], "cut short"),
        (vec![("top/", tar::EntryType::Directory, 0); 10_001], "10000 entries"),
    ] {
        tar_of(&path, &entries);
        assert!(refusal(&path).contains(cause), "{}", refusal(&path));
    }
    let archive = sealed(scratch.path(), "release.zip", json!({})).archive;
    let whole = fs::read(&archive).unwrap();
    for (from, to, cause) in
        [("top/bin/program", "top/../../x/y/z", "could escape"), ("gates.json", "sbom.cdx.json", "")]
    {
        let mut bytes = whole.clone();
        while let Some(at) = bytes.windows(from.len()).position(|window| window == from.as_bytes()) {
            bytes.splice(at..at + from.len(), to.bytes());
        }
        fs::write(&archive, bytes).unwrap();
        assert!(refusal(&archive).contains(cause));
    }
}

#[test]
fn no_damage_to_an_archive_passes_off_other_contents() {
    let scratch = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for name in ["release.tar.gz", "release.zip"] {
        let archive = sealed(scratch.path(), name, json!({})).archive;
        let whole = fs::read(&archive).unwrap();
        let truth = Listing::of(&archive).unwrap().hashes;
        for round in 0..300 {
            let mut bytes = whole.clone();
            let at = random.usize(..whole.len());
            if round % 4 == 0 {
                bytes.truncate(at)
            } else {
                bytes[at] ^= random.u8(1..)
            }
            fs::write(&archive, bytes).unwrap();
            if Report::of(&archive).is_ok_and(|report| report.is_sound()) {
                assert_eq!(Listing::of(&archive).unwrap().hashes, truth);
            }
        }
    }
}
