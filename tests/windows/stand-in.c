// Stands in for a program of a Windows toolchain. As NAME.exe, it prints NAME.says, and adds its arguments and its
// environment to NAME.calls. As ninja would, it makes each target under bin/ in the folder after -C.
#include <direct.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>
#include <windows.h>

static FILE * open_beside(const wchar_t * suffix, const wchar_t * mode) {
    static wchar_t path[1 << 12];
    wcscpy(path + GetModuleFileNameW(NULL, path, 1 << 11) - wcslen(L".exe"), suffix);
    return _wfopen(path, mode);
}

static void write_lines(FILE * file, wchar_t ** lines) {
    for (; *lines; lines++) {
        fputws(*lines, file);
        fputwc(L'\n', file);
    }
}

int wmain(int count, wchar_t ** arguments, wchar_t ** environment) {
    FILE * calls = open_beside(L".calls", L"ab");
    write_lines(calls, arguments + 1);
    write_lines(calls, environment);

    FILE * says = open_beside(L".says", L"rb");
    for (int byte; says && (byte = fgetc(says)) != EOF;) {
        putchar(byte);
    }

    for (int i = 3; i < count; i++) {
        if (wcsncmp(arguments[i], L"bin/", 4) == 0 && _wchdir(arguments[2]) == 0) {
            _wmkdir(L"bin");
            _wfopen(arguments[i], L"ab");
        }
    }
    return 0;
}
