//! A server would find its port busy only after a long load, and say so among other lines.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};

use anyhow::{Result, bail};

pub(crate) fn check_free(address: SocketAddr) -> Result<()> {
    let (host, port) = (address.ip(), address.port());
    match TcpListener::bind(address) {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            bail!("port {port} is in use: stop the program that has it, or choose another with --port")
        }
        Err(error) => bail!("cannot listen on {host}, port {port}: {error}"),
    }
}
