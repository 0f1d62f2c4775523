//! Downloads a file of known size and hash, and resumes one that was cut short.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

use crate::process::Progress;
use crate::store::{self, sha256_of_file};
use crate::{Context, Error, Result};

#[derive(Debug, Clone, Copy)]
pub struct Expected {
    pub bytes: u64,
    pub sha256: &'static str,
}

/// The caller holds a lock that covers `target`.
pub fn fetch(url: &str, expected: Expected, target: &Path) -> Result<()> {
    if target.exists() {
        return Ok(());
    }
    let partial = store::partial(target);
    let have = fs::metadata(&partial).map_or(0, |about| about.len());
    if have < expected.bytes {
        append(url, have, expected.bytes, &partial)?;
    }
    let found = sha256_of_file(&partial)?;
    if found != expected.sha256 {
        store::remove_file(&partial)?;
        return Err(Error::failed(format!("{url} has sha256 {found}, not {}", expected.sha256))
            .then("run the command again; if that repeats, check HF_ENDPOINT and your proxy"));
    }
    fs::rename(&partial, target).at("create", target)
}

fn append(url: &str, have: u64, total: u64, partial: &Path) -> Result<()> {
    let broken = |cause: &dyn std::fmt::Display| {
        Error::failed(format!("the download of {url} stopped: {cause}"))
            .then("check the connection and run the command again; it goes on from where it stopped")
    };
    let agent: ureq::Agent = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .build()
        .into();
    let response = agent.get(url).header("Range", format!("bytes={have}-")).call().map_err(|error| broken(&error))?;
    // A server that ignores the range sends the whole file.
    let mut done = if response.status() == 206 { have } else { 0 };
    let mut file = File::options().create(true).append(true).open(partial).at("create", partial)?;
    file.set_len(done).at("write", partial)?;
    let mut body = response.into_body().into_reader().take(total - done);
    let mut progress =
        Progress::new(&format!("downloading {}", url.rsplit('/').next().unwrap_or(url)), "{bytes}/{total_bytes}");
    let mut buffer = vec![0; 1 << 20];
    while done < total {
        let count = body.read(&mut buffer).map_err(|error| broken(&error))?;
        if count == 0 {
            return Err(broken(&format!("it was cut short at {done} of {total} bytes")));
        }
        file.write_all(&buffer[..count]).at("write", partial)?;
        done += count as u64;
        progress.set(done, total);
    }
    Ok(())
}
