"""What several tests of remote hosts share."""


def logins(sshd):
    return (sshd.folder / "sshd.out").read_text().count("Accepted publickey")


def making(script):
    return ("--output", "out", "--", "sh", "-c", f"mkdir -p out; cd out; {script}")


def tree(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
