# Sets up Windows, builds the patched llama.cpp and serves a model. Arguments go to `llama-overlay serve`.
# PowerShell takes a bare -- for itself, so write '--' before llama-server's options.
$ErrorActionPreference = 'Stop'

function Install-Package([string] $Id, [string[]] $More = @()) {
    if (-not [Console]::IsInputRedirected -and (Read-Host "Install $Id with winget? [Y/n]") -notmatch '^\s*(y|$)') {
        throw "The build cannot go on without $Id."
    }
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
        Install-Package Microsoft.VisualStudio.2022.BuildTools @(
            '--override', '--wait --passive --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended')
    }
    & "$(Find-VisualStudio)\Common7\Tools\Launch-VsDevShell.ps1" -Arch amd64 -HostArch amd64 -SkipAutomaticLocation | Out-Null
}

$packages = [ordered] @{
    cmake = 'Kitware.CMake'; ninja = 'Ninja-build.Ninja'; git = 'Git.Git'; pip = 'Python.Python.3.12'; cargo = 'Rustlang.Rustup'
}
foreach ($program in $packages.Keys) {
    if (-not (Get-Command $program -ErrorAction SilentlyContinue)) { Install-Package $packages[$program] }
}

cargo run --profile quick --locked --manifest-path "$PSScriptRoot\..\Cargo.toml" '--' serve @args
exit $LASTEXITCODE
