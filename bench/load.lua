-- Has wrk cycle through prepared requests. Arguments: a file of requests, each ended by a zero
-- byte; how many of them to skip; the status that every response must have. A request with %d in
-- two places gets its own number there.

local requests, position, expected, numbered = {}, 0, 200, false
local threads = {}
unexpected = 0

function setup(thread)
    threads[#threads + 1] = thread
end

function init(arguments)
    for text in assert(io.open(arguments[1], "rb")):read("*a"):gmatch("%Z+") do
        requests[#requests + 1] = text
    end
    numbered = requests[1]:find("%d", 1, true)
    position, expected = tonumber(arguments[2]), tonumber(arguments[3])
    -- wrk counts statuses of 400 and above by itself, at less cost than a callback.
    if expected ~= 200 then
        response = function(status)
            if status ~= expected then unexpected = unexpected + 1 end
        end
    end
end

function request()
    local text = requests[position % #requests + 1]
    position = position + 1
    return numbered and text:format(position, position) or text
end

function done(summary)
    local errors = summary.errors
    io.write(("\n%d %d %d %d %d\n"):format(
        summary.requests, summary.bytes, errors.connect + errors.read + errors.write,
        errors.status, threads[1]:get("unexpected")))
end
