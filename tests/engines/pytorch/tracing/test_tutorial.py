from support.tutorials import carry_out


def test_each_command_of_the_tutorial_shows_what_the_page_lists(torch, tmp_path):
    assert carry_out("tutorial-dispatch.md", tmp_path) == 3
