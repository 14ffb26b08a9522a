import click
@click.command()
def tune(): pass
