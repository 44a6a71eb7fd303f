//! A range of a file on the hub, read in as many requests as it takes.

use std::io::{self, Read};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use ureq::http::StatusCode;

use super::connection::{Connection, Refusal};

/// The hub refuses to send one of its largest files in one answer.
const MOST_IN_ONE_REQUEST: u64 = 1 << 30;
/// Tries in a row that may bring nothing.
const MOST_FRUITLESS_TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(1);

type Body = io::Take<ureq::BodyReader<'static>>;

pub(super) struct Transfer<'a> {
    connection: &'a Connection,
    path: String,
    left: Range<u64>,
    /// What is left of the last answer.
    body: Option<Body>,
}

impl<'a> Transfer<'a> {
    pub(super) fn new(connection: &'a Connection, path: String, range: Range<u64>) -> Self {
        Self { connection, path, left: range, body: None }
    }

    fn request(&self) -> Result<Body> {
        let start = self.left.start;
        let count = (self.left.end - start).min(MOST_IN_ONE_REQUEST);
        let range = format!("bytes={start}-{}", start + count - 1);
        let response = self.connection.get(&self.path, Some(&range))?;
        let is_the_range = response.status() == StatusCode::PARTIAL_CONTENT;
        let mut body = response.into_body().into_reader();
        if is_the_range {
            return Ok(body.take(count));
        }
        // A server may answer a range with the whole file.
        io::copy(&mut body.by_ref().take(start), &mut io::sink())?;
        Ok(body.take(self.left.end - start))
    }

    fn try_to_read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let mut body = match self.body.take() {
            Some(body) => body,
            None => self.request()?,
        };
        let count = body.read(buffer)?;
        ensure!(count > 0, "the transfer broke off");
        self.left.start += count as u64;
        if body.limit() > 0 {
            self.body = Some(body);
        }
        Ok(count)
    }

    fn read_patiently(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let mut fruitless_tries = 0;
        loop {
            // An answer that has brought something before it breaks off was not fruitless.
            if self.body.is_none() {
                fruitless_tries += 1;
            }
            match self.try_to_read(buffer) {
                Ok(count) => return Ok(count),
                Err(error) if error.is::<Refusal>() => return Err(error),
                Err(error) if fruitless_tries == MOST_FRUITLESS_TRIES => {
                    return Err(error.context("run the same command again to resume"));
                }
                Err(_) => std::thread::sleep(PAUSE * fruitless_tries),
            }
        }
    }
}

impl Read for Transfer<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left.is_empty() || buffer.is_empty() {
            return Ok(0);
        }
        self.read_patiently(buffer).map_err(io::Error::other)
    }
}
