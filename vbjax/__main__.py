from vbjax.cli.main import app

app(prog_name="vbjax")
