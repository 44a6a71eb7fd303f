"""The live page's table of machines."""

import pytest
from live_page import visit
from models import Shape, write_model
from playwright.sync_api import expect
from remote import Worker, split
from serving import cached, prompt


@pytest.mark.parametrize(("on_worker", "layers"), [(4, ["0 to 1", "2 to 5"]), (6, ["0 to 5"])])
def test_each_machine_has_a_row_and_a_lost_one_is_marked(page, tmp_path, on_worker, layers):
    model = write_model(tmp_path / "model.gguf", Shape(layers=6))
    with Worker(model, 5) as worker, cached(model, 5, *split([worker], on_worker)) as server:
        server.complete(prompt(20), 4)
        visit(page, server)
        row = page.locator("#machine-rows tr").last
        expect(page.locator("#machine-rows td:nth-child(2)")).to_have_text(layers)
        expect(row.locator("td").first).to_have_text(worker.address)
        expect(row).to_contain_text("%")
        expect(row).to_be_in_viewport(ratio=1)
        expect(page.locator("#status")).to_have_text("")

        worker.process.kill()
        expect(row).to_contain_text(f"{worker.address} (lost)")
