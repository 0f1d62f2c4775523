# Sets up Windows, builds the patched llama.cpp and serves a model. Arguments go to `llama-overlay serve`.
# PowerShell takes a bare -- for itself, so write '--' before llama-server's options.
$ErrorActionPreference = 'Stop'

function Request-Consent([string] $Question) {
    if (-not [Console]::IsInputRedirected -and (Read-Host "$Question [Y/n]") -notmatch '^\s*(y|$)') {
        throw 'The build cannot go on without that.'
    }
}

function Install-WithWinget([string] $Id, [string[]] $More = @()) {
    Request-Consent "Install $Id with winget?"
    winget install --exact --id $Id --accept-source-agreements --accept-package-agreements @More | Out-Host
    if ($LASTEXITCODE) { throw "winget could not install $Id." }
    # An installer changes the stored PATH, and not this process's.
    $env:Path += ';' + (('Machine', 'User' | ForEach-Object { [Environment]::GetEnvironmentVariable('Path', $_) }) -join ';')
}

function Find-VisualStudio {
    $finder = "${env:ProgramFiles(x86)}\Microsoft Visual Studio\Installer\vswhere.exe"
    if (Test-Path -LiteralPath $finder) {
        & $finder -latest -products '*' -requires Microsoft.VisualStudio.Component.VC.Tools.x86.x64 -property installationPath
    }
}

# The HIP SDK's clang and nvcc need its headers and linker too.
if (-not (Get-Command cl -ErrorAction SilentlyContinue)) {
    if (-not (Find-VisualStudio)) {
        Install-WithWinget Microsoft.VisualStudio.2022.BuildTools @(
            '--override', '--wait --passive --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended')
    }
    & "$(Find-VisualStudio)\Common7\Tools\Launch-VsDevShell.ps1" -Arch amd64 -HostArch amd64 -SkipAutomaticLocation | Out-Null
}

$packages = [ordered] @{
    cmake = 'Kitware.CMake'; ninja = 'Ninja-build.Ninja'; git = 'Git.Git'; pip = 'Python.Python.3.12'; cargo = 'Rustlang.Rustup'
}
foreach ($program in $packages.Keys) {
    if (-not (Get-Command $program -ErrorAction SilentlyContinue)) { Install-WithWinget $packages[$program] }
}

# pip unpacks llama.cpp to paths of more than 260 characters.
$fileSystem = 'HKLM\SYSTEM\CurrentControlSet\Control\FileSystem'
if ((Get-ItemProperty "Registry::$fileSystem" -ErrorAction SilentlyContinue).LongPathsEnabled -ne 1) {
    Request-Consent 'Turn on long paths in Windows, which needs an administrator?'
    Start-Process reg.exe "add $fileSystem /v LongPathsEnabled /t REG_DWORD /d 1 /f" -Verb RunAs -Wait
}

cargo run --profile quick --locked --manifest-path "$PSScriptRoot\..\Cargo.toml" '--' serve @args
exit $LASTEXITCODE
