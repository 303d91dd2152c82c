from phasegate_cli.main import app

if __name__ == "__main__":
    app()
