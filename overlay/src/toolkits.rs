//! Finds the parts of the user's ROCm or CUDA.

use std::path::{Path, PathBuf};

use lf_switches::Gpu;

use crate::build::Backend;
use crate::process::Tool;
use crate::{Error, Result};

const HIPCC: Tool =
    Tool::new("ROCm's hipcc", &["hipcc", "/opt/rocm/bin/hipcc"], "install ROCm 6.3 or later, with hipBLAS and rocBLAS");
const NVCC: Tool = Tool {
    variable: Some("CUDACXX"),
    ..Tool::new("CUDA's nvcc", &["nvcc", "/usr/local/cuda/bin/nvcc"], "install the CUDA toolkit 12 or later")
};

impl Backend {
    pub fn compiler(self) -> Option<Tool> {
        match self {
            Self::Cpu => None,
            Self::Hip => Some(HIPCC),
            Self::Cuda => Some(NVCC),
        }
    }
}

/// The folders that may hold a toolkit's libraries.
fn library_folders(backend: Backend) -> Vec<PathBuf> {
    let named = std::env::var_os(if backend == Backend::Hip { "ROCM_PATH" } else { "CUDA_PATH" }).map(PathBuf::from);
    let compiler = backend.compiler().and_then(|compiler| compiler.find().ok()?.canonicalize().ok());
    let roots = named
        .into_iter()
        .chain(compiler.and_then(|path| Some(path.parent()?.parent()?.to_owned())))
        .chain(["/usr".into()]);
    let arch = std::env::consts::ARCH;
    let inner =
        ["lib".to_owned(), "lib64".to_owned(), format!("lib/{arch}-linux-gnu"), format!("targets/{arch}-linux/lib")];
    roots.flat_map(|root| inner.clone().map(|inner| root.join(inner))).collect()
}

/// The GEMM library's name, and where it is.
pub fn blas_library(backend: Backend) -> (&'static str, Result<PathBuf>) {
    let (name, file, install) = match backend {
        Backend::Hip => ("hipBLASLt", "libhipblaslt.so", "install hipblaslt-dev (Debian: libhipblaslt-dev)"),
        _ => ("cuBLASLt", "libcublasLt.so", "install the CUDA toolkit's cuBLAS"),
    };
    let found = library_folders(backend).into_iter().map(|folder| folder.join(file)).find(|path| path.exists());
    (name, found.ok_or_else(|| Error::failed(format!("{name} is missing")).then(install)))
}

/// The folder in which hipBLASLt has kernels for `gpu`.
pub fn hipblaslt_kernels(gpu: &Gpu) -> Result<PathBuf> {
    let folders = match std::env::var_os("HIPBLASLT_TENSILE_LIBPATH") {
        Some(folder) => vec![folder.into()],
        None => library_folders(Backend::Hip).into_iter().map(|folder| folder.join("hipblaslt")).collect(),
    };
    folders.iter().find_map(|folder| kernels_in(folder, gpu)).ok_or_else(|| {
        Error::failed(format!("hipBLASLt has no kernels for {gpu}"))
            .then("install a hipBLASLt that has them, or set HIPBLASLT_TENSILE_LIBPATH")
    })
}

fn kernels_in(folder: &Path, gpu: &Gpu) -> Option<PathBuf> {
    let is_kernels = |name: &str| name.starts_with("TensileLibrary") && name.contains(&gpu.to_string());
    let mut files = walkdir::WalkDir::new(folder).max_depth(4).into_iter().flatten();
    files.find(|file| is_kernels(&file.file_name().to_string_lossy())).map(|file| file.path().with_file_name(""))
}
