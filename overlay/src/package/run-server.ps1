# Serves a model on http://127.0.0.1:9931. Fill in its path, then right-click this file and choose "Run with PowerShell".
# A name such as smollm2-360m downloads that model.
$Model = 'smollm2-360m'

# Switches go here; `.\llama-overlay.exe list` names them. This one turns every patch off:
# $env:GGML_LF_ALL = '0'

# Options after the quoted dashes go to llama-server, as in: -c 8192
& "$PSScriptRoot\llama-overlay.exe" serve -m $Model.Trim().Trim('"') '--' @args
if ($LASTEXITCODE) { Read-Host 'The server has stopped. Press Enter to close' }
