def assert_problem(response, status, detail, code=None):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (problem["status"], problem.get("code")) == (status, code)
    assert problem["type"] and problem["title"]
    assert detail in problem["detail"]
