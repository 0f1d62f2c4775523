//! Unpacks a `.tar`, `.tar.gz` or `.zip`. Only plain files are written, so no entry can reach outside the folder.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Component, Path};

use crate::{Context, Error, Result, os};

/// llama.cpp with its git history is a tenth of these.
const MAX_BYTES: u64 = 8 << 30;
const MAX_FILES: usize = 200_000;

pub fn unpack(archive: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).at("create", folder)?;
    let mut unpacker = Unpacker { archive, folder, bytes: 0, files: 0 };
    let file = BufReader::new(File::open(archive).at("open", archive).map_err(Error::into_input)?);
    match archive.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("gz" | "tgz") => unpacker.tar(flate2::read::MultiGzDecoder::new(file)),
        Some("tar") => unpacker.tar(file),
        Some("zip") => unpacker.zip(file),
        _ => Err(Error::input(format!("{} is not a .tar.gz, .tgz, .tar or .zip archive", archive.display()))
            .then("unpack it, and give --base the folder")),
    }
}

struct Unpacker<'a> {
    archive: &'a Path,
    folder: &'a Path,
    bytes: u64,
    files: usize,
}

impl Unpacker<'_> {
    fn tar(&mut self, reader: impl Read) -> Result<()> {
        let mut tar = tar::Archive::new(reader);
        for entry in tar.entries().map_err(|error| self.damaged(error))? {
            let entry = entry.map_err(|error| self.damaged(error))?;
            let name = entry.path().map_err(|error| self.damaged(error))?.into_owned();
            self.check_name(&name)?;
            if entry.header().entry_type().is_file() {
                self.write(&name, entry.size(), entry.header().mode().unwrap_or(0), entry)?;
            }
        }
        // The checksum of a gzip stream is at its very end.
        io::copy(&mut tar.into_inner().take(MAX_BYTES), &mut io::sink()).map(drop).map_err(|error| self.damaged(error))
    }

    fn zip(&mut self, reader: BufReader<File>) -> Result<()> {
        let mut zip = zip::ZipArchive::new(reader).map_err(|error| self.damaged(error))?;
        for index in 0..zip.len() {
            let entry = zip.by_index(index).map_err(|error| self.damaged(error))?;
            let name = Path::new(&entry.name().replace('\\', "/")).to_owned();
            self.check_name(&name)?;
            if entry.is_file() && !name.starts_with("__MACOSX") {
                self.write(&name, entry.size(), entry.unix_mode().unwrap_or(0), entry)?;
            }
        }
        Ok(())
    }

    fn check_name(&self, name: &Path) -> Result<()> {
        if name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Ok(());
        }
        let cause = format!("{} holds {}, which points outside its folder", self.archive.display(), name.display());
        Err(Error::input(cause).then("get the archive again from a source that you trust"))
    }

    fn write(&mut self, name: &Path, size: u64, mode: u32, content: impl Read) -> Result<()> {
        self.bytes = self.bytes.saturating_add(size);
        self.files += 1;
        if self.bytes > MAX_BYTES || self.files > MAX_FILES {
            let cause =
                format!("{} unpacks to more than {} GiB or {MAX_FILES} files", self.archive.display(), MAX_BYTES >> 30);
            return Err(Error::input(cause).then("leave models and build folders out of it"));
        }
        let path = self.folder.join(name);
        let parent = path.parent().unwrap_or(self.folder);
        fs::create_dir_all(parent).at("create", parent)?;
        let mut options = File::options();
        os::create_with_mode(options.write(true).create(true).truncate(true), mode);
        let mut file = options.open(&path).at("create", &path)?;
        // One byte past the stated size makes a zip entry check its checksum, and shows an entry that lies.
        match io::copy(&mut content.take(size + 1), &mut file) {
            Ok(copied) if copied == size => Ok(()),
            Ok(_) => Err(self.damaged(format!("{} is not of its stated size", name.display()))),
            Err(error) if error.raw_os_error().is_some() => Err(error).at("write", &path),
            Err(error) => Err(self.damaged(error)),
        }
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::input(format!("{} is damaged or cut short: {cause}", self.archive.display()))
            .then("get the archive again")
    }
}
